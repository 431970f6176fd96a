/* checked.h: arithmetic on numbers that a file or a peer chose. Each returns true if the result fits *out. */
#pragma once

#define xnnd_checked_add(a, b, out) (!__builtin_add_overflow(a, b, out))
#define xnnd_checked_sub(a, b, out) (!__builtin_sub_overflow(a, b, out))
#define xnnd_checked_mul(a, b, out) (!__builtin_mul_overflow(a, b, out))
