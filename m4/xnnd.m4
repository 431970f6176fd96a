dnl XNND_OPTIONAL(name, NAME, purpose, check): a library behind --with-name; the check sets found=yes.
AC_DEFUN([XNND_OPTIONAL], [
AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [leave out $3])])
found=no
AS_IF([test "$with_$1" != no], [$4])
AS_IF([test "$found" = yes], [AC_DEFINE([HAVE_$2], [1], [Define to build $3.])],
	[test "$with_$1" = yes], [AC_MSG_ERROR([--with-$1 was given, but $1 was not found])],
	[AC_MSG_NOTICE([building without $3])])
AM_CONDITIONAL([HAVE_$2], [test "$found" = yes])
])

dnl XNNPACK, pthreadpool and cpuinfo ship no pkg-config files. Sets XNNPACK_CFLAGS and XNNPACK_LIBS.
AC_DEFUN([XNND_CHECK_XNNPACK], [
AC_ARG_WITH([xnnpack], [AS_HELP_STRING([--with-xnnpack=PREFIX], [where XNNPACK, pthreadpool and cpuinfo are])])
AS_CASE([$with_xnnpack], [''|yes], [], [no], [AC_MSG_ERROR([xnnd cannot do without XNNPACK])], [
	AC_SUBST([AM_DISTCHECK_CONFIGURE_FLAGS], ["--with-xnnpack=$with_xnnpack"])
	XNNPACK_CFLAGS="-isystem $with_xnnpack/include"
	prefix_ldflags="-L$with_xnnpack/lib -Wl,-rpath,$with_xnnpack/lib"])
XNNPACK_LIBS="$prefix_ldflags -lXNNPACK -lpthreadpool -lcpuinfo -lm"
saved_CPPFLAGS=$CPPFLAGS saved_LIBS=$LIBS
CPPFLAGS="$CPPFLAGS $XNNPACK_CFLAGS" LIBS="$XNNPACK_LIBS $LIBS"
AC_MSG_CHECKING([for XNNPACK 2024-11 or later])
AC_LINK_IFELSE([AC_LANG_PROGRAM([[
#include <cpuinfo.h>
#include <xnnpack.h>
]], [[
struct xnn_weights_cache_provider provider = { 0 };
xnn_define_unary(0, xnn_unary_gelu, 0, 0, 0, 0);
return xnn_create_runtime_v4(0, &provider, 0, 0, 0, 0) + cpuinfo_initialize();
]])], [AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])
	AC_MSG_ERROR([XNNPACK is missing or too old.
xnnd needs XNNPACK of 2024-11-08 (commit 4ea82e5) as a shared library, with pthreadpool and cpuinfo.
  Debian 13:  apt install libxnnpack-dev libpthreadpool-dev libcpuinfo-dev
  Debian 12, Ubuntu 24.04:  their own packages are too old; configure with --with-xnnpack="\$(scripts/get-xnnpack)"
  Elsewhere:  build that commit with -DXNNPACK_LIBRARY_TYPE=shared, and pass --with-xnnpack=PREFIX])])
AC_CHECK_MEMBERS([struct xnn_weights_cache_provider.alias_data], [], [], [[#include <xnnpack.h>]])
CPPFLAGS=$saved_CPPFLAGS LIBS=$saved_LIBS
dnl What scripts/get-xnnpack built is in a cache, which may be cleared and which the service cannot see. Install a copy.
AS_IF([test -n "$prefix_ldflags" && test -e "$with_xnnpack/complete"], [
	AC_SUBST([XNNPACK_COPY_FROM], [$with_xnnpack/lib])
	copy_ldflags="-Wl,-rpath,\$(pkglibdir)"
	XNNPACK_LIBS="$copy_ldflags $XNNPACK_LIBS"])
AM_CONDITIONAL([COPY_XNNPACK], [test -n "$XNNPACK_COPY_FROM"])
AC_SUBST([XNNPACK_CFLAGS])
AC_SUBST([XNNPACK_LIBS])
])

dnl XNND_CHECK_IN_PREFIX(name, NAME, function): a library that may live in XNNPACK's prefix, whose headers
dnl XNNPACK_CFLAGS covers. Sets found and NAME_LIBS.
AC_DEFUN([XNND_CHECK_IN_PREFIX], [
found=no saved_CPPFLAGS=$CPPFLAGS saved_LDFLAGS=$LDFLAGS
CPPFLAGS="$CPPFLAGS $XNNPACK_CFLAGS" LDFLAGS="$LDFLAGS $prefix_ldflags"
AC_CHECK_HEADER([$1.h], [AC_CHECK_LIB([$1], [$3], [found=yes $2_LIBS="$copy_ldflags $prefix_ldflags -l$1"])])
CPPFLAGS=$saved_CPPFLAGS LDFLAGS=$saved_LDFLAGS
AC_SUBST([$2_LIBS])
])
