/* wav.h: the sizes in a WAV or AIFF header. libsndfile trusts them, but a recorder that was stopped leaves them stale.
 */
#pragma once

#include "client/cli/file.h"

/*
 * Makes the sizes in @file's bytes cover all its samples. Other formats are left alone. *@warning becomes what the
 * user should know about the file, or NULL. Returns 0, or -EBADMSG for several files in one.
 */
int wav_mend_sizes(const struct file *file, const char **warning, struct xnnd_error *err);
