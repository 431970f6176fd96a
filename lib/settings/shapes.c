/* The key "shapes". */
#include "lib/settings/options.h"

static int read_shape(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_shape *shape = &((struct xnnd_named_shape *)field)->shape;

	if (!cJSON_IsArray(item))
		return xnnd_config_expected(r, item, key, key->more);
	for (const cJSON *dim = item->child; dim; dim = dim->next) {
		if (shape->rank == XNND_MAX_RANK || !xnnd_config_is_integer(dim, 0, XNND_MAX_ELEMENTS))
			return xnnd_config_fail(r, item,
						"the shape of \"%s\" must be at most %d whole numbers, none negative",
						item->string, XNND_MAX_RANK);
		shape->dims[shape->rank++] = (int64_t)dim->valuedouble;
	}
	if (!xnnd_shape_is_valid(shape))
		return xnnd_config_fail(r, item, "the shape of \"%s\" has more than %d elements", item->string,
					XNND_MAX_ELEMENTS);
	return 0;
}

static int read_shape_set(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_shape_set *set = field;

	return xnnd_config_read_named(r, item, key, read_shape, sizeof(*set->inputs), (const void **)&set->inputs,
				      &set->n_inputs);
}

int xnnd_key_shapes(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_model_config *c = field;

	return xnnd_config_read_each(r, item, key, read_shape_set, sizeof(*c->shapes), (const void **)&c->shapes,
				     &c->n_shapes);
}

int xnnd_shape_set_apply(const struct xnnd_shape_set *set, const struct xnnd_model *model, bool stream,
			 struct xnnd_tensor *inputs, struct xnnd_error *err)
{
	for (size_t i = 0; i < set->n_inputs; i++) {
		int position = xnnd_model_find_input(model, set->inputs[i].name, err);

		if (position < 0)
			return position;
		inputs[position].dtype = xnnd_model_info(model)->inputs[position].dtype;
		inputs[position].shape = set->inputs[i].shape;
		if (xnnd_model_check_input(model, (uint32_t)position, &inputs[position], stream, err) < 0)
			return -EINVAL;
	}
	return 0;
}
