/* detection.c: the custom operator that ends SSD detectors. */
#include "lib/ops/detection.h"

#include "lib/import/tflite/flexbuffer.h"
#include "lib/import/tflite/scope.h"

#define DEFAULT_PER_CLASS 100
#define MAX_KEYS 64

static const struct tfl_option options[] = {
#define OPTION(type, key, member) \
	{ .kind = (type), .name = (key), .offset = offsetof(struct xnnd_detection_params, member) }
	OPTION(TFL_OPTION_INT, "max_detections", max_boxes),
	OPTION(TFL_OPTION_INT, "max_classes_per_detection", classes_per_box),
	OPTION(TFL_OPTION_INT, "detections_per_class", boxes_per_class),
	OPTION(TFL_OPTION_INT, "use_regular_nms", by_class),
	OPTION(TFL_OPTION_INT, "num_classes", n_classes),
	OPTION(TFL_OPTION_FLOAT, "nms_score_threshold", min_score),
	OPTION(TFL_OPTION_FLOAT, "nms_iou_threshold", max_overlap),
	OPTION(TFL_OPTION_FLOAT, "y_scale", scales[0]),
	OPTION(TFL_OPTION_FLOAT, "x_scale", scales[1]),
	OPTION(TFL_OPTION_FLOAT, "h_scale", scales[2]),
	OPTION(TFL_OPTION_FLOAT, "w_scale", scales[3]),
#undef OPTION
};

static const struct tfl_option *find_option(const char *key)
{
	for (size_t i = 0; i < XNND_COUNT(options); i++)
		if (strcmp(options[i].name, key) == 0)
			return &options[i];
	return NULL;
}

static int import_detection(struct tfl_scope *scope, struct tfl_step *step)
{
	struct tfl_flex_map map = xnnd_tfl_flex_map(step->custom_options.data, step->custom_options.size);
	struct xnnd_detection_params *params = xnnd_tfl_alloc(scope->model, 1, sizeof(*params));
	int rc = params ? xnnd_tfl_spend(scope->model, (uint64_t)step->custom_options.size * MAX_KEYS) : -ENOMEM;

	if (rc)
		return rc;
	params->boxes_per_class = DEFAULT_PER_CLASS;
	for (uint64_t i = 0; i < XNND_MIN(map.n, MAX_KEYS); i++) {
		const char *key = xnnd_tfl_flex_key(&map, i);
		const struct tfl_option *option = find_option(key);

		/* Keys that start with an underscore, and "T", are TensorFlow's notes to the converter. */
		if (option)
			xnnd_element_set(option->kind == TFL_OPTION_INT ? XNND_I32 : XNND_F32,
					 (char *)params + option->offset, 0, xnnd_tfl_flex_number(&map, i));
		else if (key[0] != '_' && strcmp(key, "T") != 0)
			xnnd_program_refuse(scope->model->program, "%s with the option \"%.60s\"", step->node->op->name,
					    key);
	}
	if (map.reader.failed || map.n > MAX_KEYS)
		return xnnd_tfl_malformed(scope->model, "its options are not a FlexBuffers map of numbers");
	step->node->extra = params;
	return xnnd_tfl_add_node(scope, step);
}

static void expand_detection(const struct tfl_call *c)
{
	xnnd_build_node(c->b, &xnnd_op_detection, c->node->extra, c->in, 3, c->out, 4);
}

const struct tfl_operator xnnd_tfl_detection[] = {
	{ TFL_OPERATOR("CUSTOM:TFLite_Detection_PostProcess", expand_detection, 3, 3), .n_outputs = 4,
	  .import = import_detection },
	{ 0 },
};
