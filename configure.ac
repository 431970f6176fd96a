AC_PREREQ([2.69])
AC_INIT([xnnd], [0.1.0])
AC_CONFIG_SRCDIR([lib/base/error.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

AC_C_BIGENDIAN([AC_MSG_ERROR([xnnd, like XNNPACK, needs a little-endian machine])])
AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])

AC_ARG_ENABLE([avx512-emulation], [AS_HELP_STRING([--enable-avx512-emulation],
	[for tests: build the 16-lane kernels from AVX2 instructions, and use them])])
AVX512_CFLAGS="-mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mtune=skylake-avx512"
AS_IF([test "$enable_avx512_emulation" = yes], [AVX512_CFLAGS="-mavx2 -mfma"
	AC_DEFINE([XNND_EMULATE_AVX512], [1], [Define to run the 16-lane kernels on AVX2.])])
AC_SUBST([AVX512_CFLAGS])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
WARN_CFLAGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2"
AS_IF([test "$enable_werror" = yes], [WARN_CFLAGS="$WARN_CFLAGS -Werror"])
AC_SUBST([WARN_CFLAGS])

XNND_CHECK_XNNPACK
PKG_CHECK_MODULES([UV], [libuv >= 1.44])
PKG_CHECK_MODULES([CJSON], [libcjson >= 1.7.13])
XNND_CHECK_IN_PREFIX([yyjson], [YYJSON], [yyjson_locate_pos])
AS_IF([test "$found" = no], [AC_MSG_ERROR([yyjson 0.10 or later is missing.
  Debian 13:  apt install libyyjson-dev
  Debian 12:  configure with --with-xnnpack="\$(scripts/get-xnnpack)", which has it])])
PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8])
PKG_CHECK_MODULES([SPEEXDSP], [speexdsp >= 1.2.0])
PKG_CHECK_MODULES([PROTOBUF_C], [libprotobuf-c >= 1.3])
AC_CHECK_PROGS([PROTOC_C], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [AC_MSG_ERROR([protoc-c is missing; install protobuf-c-compiler])])

XNND_OPTIONAL([systemd], [SYSTEMD], [socket activation, readiness and the watchdog],
	[PKG_CHECK_MODULES([SYSTEMD], [libsystemd], [found=yes], [:])])
XNND_OPTIONAL([sndfile], [SNDFILE], [sound files in xnnctl],
	[PKG_CHECK_MODULES([SNDFILE], [sndfile], [found=yes], [:])])
XNND_OPTIONAL([stb], [STB], [pictures in xnnctl],
	[PKG_CHECK_MODULES([STB], [stb libwebp], [found=yes], [:])])
XNND_OPTIONAL([jack], [JACK], [xnnd-jack],
	[PKG_CHECK_MODULES([JACK], [jack], [found=yes], [:])])
XNND_OPTIONAL([lv2], [LV2], [the LV2 plug-in],
	[PKG_CHECK_MODULES([LV2], [lv2 >= 1.18], [found=yes], [:])])
AC_ARG_WITH([lv2dir], [AS_HELP_STRING([--with-lv2dir=DIR], [where the plug-in's bundle goes @<:@LIBDIR/lv2@:>@])],
	[], [with_lv2dir='${libdir}/lv2'])
AC_SUBST([lv2dir], [$with_lv2dir])
XNND_OPTIONAL([lilv], [LILV], [the plug-in's tests],
	[PKG_CHECK_MODULES([LILV], [lilv-0], [found=yes], [:])])
XNND_OPTIONAL([llhttp], [LLHTTP], [the HTTP interface], [XNND_CHECK_IN_PREFIX([llhttp], [LLHTTP], [llhttp_init])])
XNND_OPTIONAL([check], [CHECK], [the tests],
	[PKG_CHECK_MODULES([CHECK], [check >= 0.15], [found=yes], [:])])

AC_CACHE_CHECK([for a Python with numpy, for the tests], [ac_cv_path_PYTHON],
	[AC_PATH_PROGS_FEATURE_CHECK([PYTHON], [python3],
		["$ac_path_PYTHON" -c 'import numpy' 2>/dev/null &&
			ac_cv_path_PYTHON=$ac_path_PYTHON ac_path_PYTHON_found=:],
		[ac_cv_path_PYTHON=no])])
AC_SUBST([PYTHON], [$ac_cv_path_PYTHON])
AM_CONDITIONAL([HAVE_PYTHON], [test "$PYTHON" != no])

AC_CONFIG_FILES([Makefile client/libxnnd.pc lib/engine/libxnnd-engine.pc])
AC_OUTPUT
