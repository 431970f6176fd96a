lib_libcore_la_SOURCES += \
	%D%/attention.h \
	%D%/balance.h \
	%D%/cells.h \
	%D%/compact.h \
	%D%/cpu.c \
	%D%/cpu.h \
	%D%/depthwise.h \
	%D%/dot.h \
	%D%/fft.h \
	%D%/finish.h \
	%D%/gemm.h \
	%D%/grouped.h \
	%D%/isa.c \
	%D%/isa.h \
	%D%/lines.h \
	%D%/map.h \
	%D%/norm.h \
	%D%/paired.h \
	%D%/planar.h \
	%D%/pooling.h \
	%D%/qdepthwise.h \
	%D%/qgemm.h \
	%D%/qnibble.h \
	%D%/quantize.h \
	%D%/qwinograd.h \
	%D%/random.h \
	%D%/reduce.h \
	%D%/resample.h \
	%D%/sequence.h \
	%D%/spectral.h \
	%D%/transpose.h \
	%D%/typed.h \
	%D%/vec-compact.h \
	%D%/vec-finish.h \
	%D%/vec-gemm.h \
	%D%/vec-int.h \
	%D%/vec-lanes.h \
	%D%/vec-math.h \
	%D%/vec-paired.h \
	%D%/vec-trig.h \
	%D%/vec-winograd.h \
	%D%/vec.h \
	%D%/winograd.h \
	$(NULL)

# Compiled once for each instruction set.
vector_sources = \
	%D%/attention.c \
	%D%/balance.c \
	%D%/cells.c \
	%D%/compact.c \
	%D%/depthwise.c \
	%D%/fft.c \
	%D%/gemm.c \
	%D%/grouped.c \
	%D%/map.c \
	%D%/norm.c \
	%D%/paired.c \
	%D%/planar.c \
	%D%/pooling.c \
	%D%/qdepthwise.c \
	%D%/qgemm.c \
	%D%/qnibble.c \
	%D%/quantize.c \
	%D%/qwinograd.c \
	%D%/random.c \
	%D%/reduce.c \
	%D%/resample.c \
	%D%/sequence.c \
	%D%/spectral.c \
	%D%/transpose.c \
	%D%/typed.c \
	%D%/winograd-input.c \
	%D%/winograd.c \
	$(NULL)

# Compiled again with the instructions of dot.h.
dot_sources = %D%/qgemm.c %D%/qnibble.c

vector_cflags = $(AM_CFLAGS) -ffp-contract=fast -fopenmp-simd -fno-trapping-math -Wno-psabi
noinst_LTLIBRARIES += %D%/libplain.la
%C%_libplain_la_SOURCES = $(vector_sources)
%C%_libplain_la_CFLAGS = $(vector_cflags)
lib_libcore_la_LIBADD += %D%/libplain.la

if X86_64
noinst_LTLIBRARIES += %D%/libavx2.la %D%/libavx512.la
%C%_libavx2_la_SOURCES = $(vector_sources)
%C%_libavx2_la_CFLAGS = $(vector_cflags) -DXNND_BUILD_AVX2 -mavx2 -mfma -mf16c -mtune=haswell
%C%_libavx512_la_SOURCES = $(vector_sources)
%C%_libavx512_la_CFLAGS = $(vector_cflags) -DXNND_BUILD_AVX512 $(AVX512_CFLAGS)
lib_libcore_la_LIBADD += %D%/libavx2.la %D%/libavx512.la

noinst_LTLIBRARIES += %D%/libavx2dot.la %D%/libavx512dot.la
%C%_libavx2dot_la_SOURCES = $(dot_sources)
%C%_libavx2dot_la_CFLAGS = $(%C%_libavx2_la_CFLAGS) -DXNND_BUILD_DOT -mavxvnni
%C%_libavx512dot_la_SOURCES = $(dot_sources)
%C%_libavx512dot_la_CFLAGS = $(%C%_libavx512_la_CFLAGS) -DXNND_BUILD_DOT -mavx512bw -mavx512dq -mavx512vnni
lib_libcore_la_LIBADD += %D%/libavx2dot.la %D%/libavx512dot.la
else
noinst_LTLIBRARIES += %D%/libdot.la
%C%_libdot_la_SOURCES = $(dot_sources)
%C%_libdot_la_CFLAGS = $(vector_cflags) -DXNND_BUILD_DOT -march=armv8.2-a+dotprod
lib_libcore_la_LIBADD += %D%/libdot.la
endif
