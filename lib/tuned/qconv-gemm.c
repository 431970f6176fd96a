/* qconv-gemm.c: a quantised convolution on the kernels of qgemm.h. Each task fills a band and multiplies it. */
#include <string.h>

#include "lib/ops/along.h"
#include "lib/tuned/qconv-panels.h"

#define BAND_BYTES 20000 /* with its output, it should stay in the first cache */
#define MIN_BAND_PIXELS 48
#define EXTRA_STEPS_SHARE 6 /* with more than one in so many, bytes lose what they gain */
#define MIN_WIDE_PIXELS 24
#define MIN_GROUP_COLUMNS 4
#define MAX_BAND_ELEMENTS 0x1p26
#define MAX_WIDE_WEIGHTS 65536 /* wide weights are a little faster, and twice the size */
#define SLACK 128	       /* bytes behind a band, for whole vectors */

struct geometry {
	struct xnnd_window window;
	size_t images, height, width, channels, padded_width, out_height, out_width;
	size_t band_height; /* in rows of output */
};

struct setup {
	const struct xnnd_qgemm_kernels *kernels;
	struct geometry geometry;
	struct xnnd_qgemm gemm;
	size_t n_bands, n_shares;	    /* each band's panels are cut into shares, for threads */
	size_t group_columns, group_panels; /* in each group */
	size_t element_size, sums_offset, scales_offset, thread_bytes;
	float levels; /* the magnitude that floats are rounded to */
	bool is_pointwise;
	bool is_vector; /* one output pixel reads the whole input, as one run */
};

static size_t band_inputs(const struct geometry *g, size_t rows)
{
	return (rows - 1) * (size_t)g->window.stride[0] + (size_t)xnnd_window_extent(&g->window, 0);
}

/* The fewest rows that make whole tiles. */
static size_t whole_rows(const struct geometry *g)
{
	return (size_t)(g->out_width % 3 ? 3 : 1) * (g->out_width % 2 ? 2 : 1);
}

static size_t choose_band_height(const struct geometry *g, size_t out_row_bytes)
{
	double row_bytes = 2.0 * (double)g->window.stride[0] * (double)g->padded_width * (double)g->channels;
	size_t rows = (size_t)(BAND_BYTES / (row_bytes + (double)out_row_bytes));

	rows = XNND_MAX(rows, XNND_DIV_UP(MIN_BAND_PIXELS, g->out_width));
	/* Neighbouring bands widen some rows twice; keep those to a half. */
	rows = XNND_MAX(rows, (size_t)(xnnd_window_extent(&g->window, 0) / g->window.stride[0]));
	rows = XNND_DIV_UP(g->out_height, XNND_MAX(g->out_height / rows, 1));
	return XNND_MIN(XNND_ROUND_UP(rows, whole_rows(g)), g->out_height);
}

/* Bands are cut between rows, so a single row, or pixels that need no neighbours, are stood on end. */
static struct geometry find_geometry(const struct xnnd_qconv_params *p, const struct xnnd_shape *in,
				     const struct xnnd_tensor *out)
{
	const struct xnnd_window *w = &p->conv.window;
	struct geometry g = {
		*w, (size_t)in->dims[0], (size_t)in->dims[1], (size_t)in->dims[2], (size_t)in->dims[3], 0, 0, 0, 0
	};

	if (xnnd_qconv_is_pointwise(p)) {
		g.height = xnnd_shape_span(in, 0, 3);
		g.images = g.width = 1;
	} else if (g.height == 1 && w->size[0] == 1 && !w->before[0] && !w->after[0]) {
		g.window = (struct xnnd_window){
			{ w->size[1], 1 }, { w->stride[1], 1 }, { w->dilation[1], 1 }, { w->before[1] }, { w->after[1] }
		};
		g.height = g.width;
		g.width = 1;
	}
	g.padded_width = g.width + (size_t)(g.window.before[1] + g.window.after[1]);
	g.out_height = (size_t)xnnd_window_positions(&g.window, 0, (int64_t)g.height);
	g.out_width = (size_t)xnnd_window_positions(&g.window, 1, (int64_t)g.width);
	g.band_height = choose_band_height(&g, g.out_width * (size_t)out->shape.dims[3] * xnnd_dtype_size(out->dtype));
	return g;
}

static int64_t find_run(const struct geometry *g, int64_t depth)
{
	const struct xnnd_window *w = &g->window;

	if ((size_t)depth != g->channels || (w->size[1] > 1 && w->dilation[1] > 1))
		return depth;
	if (g->padded_width != (size_t)w->size[1] || w->dilation[0] > 1)
		return w->size[1] * depth;
	return w->size[0] * w->size[1] * depth;
}

static int infer_gemm(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	return xnnd_qconv_infer_packed(call, xnnd_panels_bytes(call->params), out, err);
}

/* Gives each thread a share of the weights, or else as many bands as the others. */
static void share_out(const struct xnnd_call *call, struct setup *s, size_t n_panels)
{
	struct geometry *g = &s->geometry;
	size_t n_parts = xnnd_count_parts(call, xnnd_qconv_count_packed(call) / 64);
	size_t threads = XNND_MIN(call->n_threads, n_parts), pixels = g->images * g->out_height * g->out_width;
	size_t traffic = pixels * (g->channels + s->gemm.n_columns);

	s->n_shares = 1;
	if (threads < 2)
		return;
	if (g->images * g->out_height < threads || pixels < XNND_MIN_THREAD_ROWS * threads ||
	    (n_panels * s->gemm.panel_bytes > XNND_WEIGHTS_PER_TRAFFIC * traffic && n_panels >= 2 * threads)) {
		s->n_shares = XNND_MIN(threads, n_panels);
	} else if (g->images < threads) {
		size_t n_bands = XNND_ROUND_UP(XNND_DIV_UP(g->out_height, g->band_height), threads);
		size_t rows = XNND_DIV_UP(g->out_height, n_bands), whole = XNND_ROUND_UP(rows, whole_rows(g));

		g->band_height = XNND_DIV_UP(g->out_height, whole) == n_bands || n_bands > 8 * threads ? whole : rows;
	}
}

static bool make_tables(const struct xnnd_qconv_packed *packed, struct setup *s, struct xnnd_region *region)
{
	const struct geometry *g = &s->geometry;
	const struct xnnd_window *w = &g->window;
	size_t pixels = g->band_height * g->out_width, pixel = g->channels * s->element_size,
	       pitch = g->padded_width * pixel, n = 0;
	uint32_t *places = xnnd_region_alloc(region, pixels, sizeof(*places));
	uint32_t *steps = xnnd_region_alloc(region, s->gemm.n_steps, sizeof(*steps));

	if (!places || !steps)
		return false;
	for (size_t i = 0; i < pixels; i++)
		places[i] =
			(uint32_t)(i / g->out_width * w->stride[0] * pitch + i % g->out_width * w->stride[1] * pixel);
	for (int64_t tap = 0; tap < w->size[0] * w->size[1]; tap += packed->run / packed->depth)
		for (size_t i = 0; i < s->gemm.run; i++)
			steps[n++] = (uint32_t)(tap / w->size[1] * w->dilation[0] * pitch +
						tap % w->size[1] * w->dilation[1] * pixel + 4 * i);
	s->gemm.places = places;
	s->gemm.steps = steps;
	return true;
}

static struct xnnd_qgemm gemm_for(const struct xnnd_qconv_packed *packed, const void *panels)
{
	const struct xnnd_qconv_params *p = &packed->params;

	return (struct xnnd_qgemm){
		.form = (enum xnnd_qgemm_form)packed->form,
		.n_pixels = 1,
		.n_steps = xnnd_panels_steps(packed),
		.run = xnnd_panels_run_steps(packed),
		.max_extras = (size_t)packed->max_extras,
		.panels = panels,
		.panel_bytes = xnnd_panel_bytes(packed),
		.n_columns = (size_t)packed->outputs,
		.out_stride = (size_t)packed->outputs,
		.affine = xnnd_is_byte(p->out.dtype) ? &p->out : NULL,
		.keeps_sums = p->out.dtype == XNND_I32,
		.min = p->conv.min,
		.max = p->conv.max,
	};
}

static int prepare_gemm(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_qconv_packed *packed = call->params;
	const struct xnnd_qconv_params *p = &packed->params;
	struct setup *s = xnnd_region_alloc(prepared->region, 1, sizeof(*s));

	if (!s)
		return -ENOMEM;
	*s = (struct setup){
		.kernels = xnnd_qgemm_kernels(),
		.geometry = find_geometry(p, &call->in[0].shape, call->out),
		.gemm = gemm_for(packed, call->in[1].data),
		.element_size = xnnd_panels_element_size(packed),
		.group_columns = (size_t)(packed->outputs / p->conv.groups),
		.group_panels = xnnd_panels_per_group(packed),
		.levels = (float)XNND_MIN(INT32_MAX / UINT8_MAX / xnnd_panels_terms(packed), INT16_MAX),
		.is_pointwise = xnnd_qconv_is_pointwise(p),
	};
	share_out(call, s, s->group_panels * (size_t)p->conv.groups);

	const struct geometry *g = &s->geometry;
	size_t band_bytes = band_inputs(g, g->band_height) * g->padded_width * g->channels * s->element_size + SLACK;
	size_t table_bytes = XNND_ROUND_UP(g->band_height * g->out_width * sizeof(float), XNND_CACHE_LINE);

	s->is_vector = s->n_shares == 1 && packed->form == XNND_QGEMM_NARROW && !call->in[2].dtype &&
		       xnnd_shape_span(&call->out->shape, 0, 3) == 1 &&
		       xnnd_panels_terms(packed) == (size_t)packed->run &&
		       xnnd_shape_count(&call->in->shape) == (size_t)packed->run && !g->window.before[0] &&
		       !g->window.after[0] && g->padded_width == g->width;
	s->n_bands = XNND_DIV_UP(g->out_height, g->band_height);
	s->sums_offset = XNND_ROUND_UP(band_bytes, XNND_CACHE_LINE);
	s->scales_offset = s->sums_offset + table_bytes;
	s->thread_bytes = s->scales_offset + table_bytes;
	prepared->scratch_bytes = s->thread_bytes * XNND_MAX(call->n_threads, 1);
	prepared->setup = s;
	return make_tables(packed, s, prepared->region) ? 0 : -ENOMEM;
}

/* Where a band's rows come from. */
struct source {
	const void *data;
	struct xnnd_affine affine; /* for floats, the scale is that of the band */
};

static void fetch(const struct setup *s, const struct source *source, uint8_t *to, size_t first, size_t n)
{
	if (source->affine.dtype == XNND_F32)
		s->kernels->round(to, (const float *)source->data + first, n, 1 / source->affine.scale);
	else if (s->gemm.form == XNND_QGEMM_BYTES)
		s->kernels->copy(to, (const uint8_t *)source->data + first, n, &source->affine);
	else
		s->kernels->widen(to, (const uint8_t *)source->data + first, n, &source->affine);
}

/* Sets the scale for these floats. A NaN or an infinity among them spreads to the result through it. */
static void measure(const struct setup *s, struct source *source, size_t first, size_t n)
{
	float magnitude = s->kernels->magnitude((const float *)source->data + first, n);

	source->affine.scale = (magnitude < 0x1p-100f ? 0x1p-100f : magnitude) / s->levels;
}

/* Fills the band for @rows of output from row @y on. It goes forward, because a fetch may write too far. */
static void fill_band(const struct setup *s, struct source *source, uint8_t *band, size_t image, size_t y, size_t rows)
{
	const struct geometry *g = &s->geometry;
	size_t row = g->width * g->channels, pitch = g->padded_width * g->channels * s->element_size,
	       total = band_inputs(g, rows);
	size_t top = y * (size_t)g->window.stride[0], before = (size_t)g->window.before[0];
	size_t above = XNND_MIN(total, before - XNND_MIN(top, before)),
	       begin = XNND_MIN(top - XNND_MIN(top, before), g->height);
	size_t n = XNND_MIN(total - above, g->height - begin), first = (image * g->height + begin) * row;
	uint8_t *to = band + above * pitch + (size_t)g->window.before[1] * g->channels * s->element_size, *done = band;
	int padding = s->gemm.form == XNND_QGEMM_BYTES ? xnnd_affine_offset(&source->affine) : 0;

	if (source->affine.dtype == XNND_F32)
		measure(s, source, first, n * row);
	if (g->padded_width == g->width) {
		row *= n;
		n = 1;
	}
	for (size_t i = 0; i < n; i++, to += pitch) {
		if (to > done)
			memset(done, padding, (size_t)(to - done));
		fetch(s, source, to, first + i * row, row);
		done = to + row * s->element_size;
	}
	if (band + total * pitch > done)
		memset(done, padding, (size_t)(band + total * pitch - done));
}

/* Multiplies a band by panels @panel to @end, which may be of several groups. */
static void multiply_band(const struct xnnd_call *call, struct xnnd_qgemm *gemm, size_t first_output, size_t panel,
			  size_t end)
{
	const struct xnnd_qconv_packed *packed = call->params;
	const struct setup *s = call->setup;
	const uint8_t *band = gemm->band;
	size_t columns = s->kernels->columns, size = gemm->affine ? 1 : sizeof(float);

	while (panel < end) {
		size_t group = panel / s->group_panels, skipped = panel % s->group_panels;
		size_t n = XNND_MIN(end - panel, s->group_panels - skipped);

		gemm->band = band + group * (size_t)packed->depth * s->element_size;
		gemm->panels = (const uint8_t *)call->src[1] + panel * gemm->panel_bytes;
		gemm->n_columns = XNND_MIN(n * columns, s->group_columns - skipped * columns);
		gemm->out =
			(uint8_t *)call->dst[0] + (first_output + group * s->group_columns + skipped * columns) * size;
		s->kernels->multiply(gemm);
		panel += n;
	}
}

static void run_band(const void *context, size_t thread, size_t task)
{
	const struct xnnd_call *call = context;
	const struct xnnd_qconv_params *p = &((const struct xnnd_qconv_packed *)call->params)->params;
	const struct setup *s = call->setup;
	const struct geometry *g = &s->geometry;
	size_t share = task / s->n_bands / g->images, image = task / s->n_bands % g->images;
	size_t y = task % s->n_bands * g->band_height, rows = XNND_MIN(g->band_height, g->out_height - y);
	size_t n_panels = s->group_panels * (size_t)p->conv.groups;
	uint8_t *band = (uint8_t *)call->scratch + thread * s->thread_bytes;
	float *scales = (float *)(band + s->scales_offset);
	struct source source = { call->src[0], p->in };
	struct xnnd_qgemm gemm = s->gemm;

	gemm.band = band;
	gemm.n_pixels = rows * g->out_width;
	gemm.scales = scales;
	gemm.sums = (uint32_t *)(band + s->sums_offset);

	if (call->src[2])
		source.affine.zero = (int32_t)xnnd_element_get_int(p->in.dtype, call->src[2], 0);
	gemm.offset = (uint32_t)xnnd_affine_offset(&source.affine);
	if (p->in.dtype == XNND_F32 && s->is_pointwise) {
		for (size_t i = 0; i < rows; i++) {
			measure(s, &source, (y + i) * g->channels, g->channels);
			fetch(s, &source, band + i * g->channels * s->element_size, (y + i) * g->channels, g->channels);
			scales[i] = source.affine.scale;
		}
	} else {
		fill_band(s, &source, band, image, y, rows);

		float scale = p->in.dtype == XNND_F32 ? source.affine.scale
			      : call->src[3]	      ? *(const float *)call->src[3]
						      : 1;

		for (size_t i = 0; !gemm.affine && i < gemm.n_pixels; i++)
			scales[i] = scale;
	}
	multiply_band(call, &gemm, (image * g->out_height + y) * g->out_width * gemm.out_stride,
		      share * n_panels / s->n_shares, (share + 1) * n_panels / s->n_shares);
}

/* Streaming models have many tiny layers, for which finding the band would be much of the work. */
static void run_vector(const struct xnnd_call *call)
{
	const struct xnnd_qconv_packed *packed = call->params;
	const struct setup *s = call->setup;
	struct source source = { call->src[0], packed->params.in };
	struct xnnd_qgemm gemm = s->gemm;
	uint32_t sum;
	float scale = 1;

	if (source.affine.dtype == XNND_F32) {
		measure(s, &source, 0, (size_t)packed->run);
		scale = source.affine.scale;
	}
	fetch(s, &source, call->scratch, 0, (size_t)packed->run);
	gemm.band = call->scratch;
	gemm.out = call->dst[0];
	gemm.scales = &scale;
	gemm.sums = &sum;
	s->kernels->multiply(&gemm);
}

static const char *run_gemm(const struct xnnd_call *call)
{
	const struct setup *s = call->setup;

	if (s->is_vector)
		run_vector(call);
	else
		xnnd_call_tasks(call, run_band, call, s->geometry.images * s->n_bands * s->n_shares);
	return NULL;
}

/* (x, panels), and optionally the zero point and scale of x, and the count of extra steps */
static const struct xnnd_op gemm_op = {
	.name = "qgemm",
	.min_inputs = 2,
	.max_inputs = 5,
	.params_size = sizeof(struct xnnd_qconv_packed),
	.infer = infer_gemm,
	.prepare = prepare_gemm,
	.kernel = run_gemm,
	.flops = xnnd_qconv_count_packed,
};

/*
 * Chooses the form of bytes if the weights are small enough for it. Returns the constant that tells, for the node to
 * keep, so that the next plan finds it in the pool and need not read the weights.
 */
static uint32_t try_bytes(struct xnnd_builder *b, struct xnnd_qconv_packed *packed, const uint32_t *in)
{
	struct xnnd_qconv_packed bytes = *packed;
	size_t columns = (size_t)(packed->outputs / packed->params.conv.groups), half = (size_t)packed->lanes / 2;

	bytes.form = XNND_QGEMM_BYTES;
	bytes.max_extras = (int64_t)xnnd_panels_steps(&bytes) / EXTRA_STEPS_SHARE;

	/* The other forms round runs up less, and the wide one has half panels. */
	size_t unit = packed->form == XNND_QGEMM_WIDE ? half : 2 * half;
	size_t work = 2 * xnnd_panels_steps(&bytes) * XNND_ROUND_UP(columns, 2 * half);
	size_t other = xnnd_panels_steps(packed) * XNND_ROUND_UP(columns, unit);
	bool multiplies_bytes = xnnd_isa() >= XNND_ISA_AVX2 || xnnd_isa_has_dot();

	if (packed->params.in.dtype == XNND_F32 || !multiplies_bytes || work > other + other / 10)
		return XNND_NO_VALUE;

	uint32_t count = xnnd_qconv_build_pack(b, &xnnd_op_count_extras, &bytes, in);

	bytes.max_extras = xnnd_build_read_int(b, count);
	if (bytes.max_extras >= 0)
		*packed = bytes;
	return xnnd_build_adopt(b, xnnd_build_value(b, count));
}

uint32_t xnnd_qconv_build_gemm(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	struct xnnd_qconv_packed packed = xnnd_qconv_packed_from(call, xnnd_qgemm_kernels()->columns);
	const struct xnnd_window *w = &packed.params.conv.window;
	size_t terms = xnnd_panels_terms(&packed), pixels = xnnd_shape_span(&call->out->shape, 0, 3);

	if (packed.params.transposed || xnnd_window_extent(w, 0) > INT32_MAX || xnnd_window_extent(w, 1) > INT32_MAX)
		return XNND_NO_VALUE;
	/* Small groups would leave most of each panel empty. */
	if (packed.params.conv.groups > 1 && packed.outputs < packed.params.conv.groups * MIN_GROUP_COLUMNS)
		return XNND_NO_VALUE;

	struct geometry g = find_geometry(&packed.params, &call->in[XNND_QCONV_X].shape, call->out);

	packed.run = find_run(&g, packed.depth);
	packed.form = pixels >= MIN_WIDE_PIXELS && (terms <= 64 || terms * (size_t)packed.outputs <= MAX_WIDE_WEIGHTS)
			      ? XNND_QGEMM_WIDE
			      : XNND_QGEMM_NARROW;
	if ((double)band_inputs(&g, g.band_height) * (double)g.padded_width * (double)g.channels > MAX_BAND_ELEMENTS ||
	    xnnd_panels_bytes(&packed) > XNND_MAX_ELEMENTS / 2)
		return XNND_NO_VALUE;

	uint32_t count = pixels > 1 ? try_bytes(b, &packed, in) : XNND_NO_VALUE;

	return XNND_BUILD(b, &gemm_op, &packed, in[XNND_QCONV_X],
			  xnnd_qconv_build_pack(b, &xnnd_op_pack_panels, &packed, in), in[XNND_QCONV_X_ZERO],
			  in[XNND_QCONV_X_SCALE], count);
}
