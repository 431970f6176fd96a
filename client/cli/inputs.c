#include "client/cli/inputs.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/cli/container.h"

static int refuse_name(const struct inputs *inputs, struct cli *cli, const char *name)
{
	struct names names = { "" };

	for (size_t i = 0; i < inputs->count; i++)
		names_add(&names, xnnd_result_input(inputs->model, i)->name);
	return xnnd_error_set(&cli->err, -ENOENT, "model \"%s\" has no input \"%s\"; it has %s", cli->args[0], name,
			      names.text);
}

static int bind_named(struct inputs *inputs, struct cli *cli, const char *arg, const char *equals)
{
	char name[1024];

	snprintf(name, sizeof(name), "%.*s", (int)(equals - arg), arg);

	const struct xnnd_tensor_info *input = xnnd_result_find_input(inputs->model, name);

	if (!input)
		return refuse_name(inputs, cli, name);

	const char **path = &inputs->paths[input - xnnd_result_input(inputs->model, 0)];

	if (*path)
		return xnnd_error_set(&cli->err, -EINVAL, "input \"%s\" is given twice", input->name);
	*path = equals + 1;
	return 0;
}

static int bind_unnamed(struct inputs *inputs, struct cli *cli, size_t n_unnamed)
{
	size_t n_bound = 0;

	for (size_t i = 0; i < inputs->count && n_bound < n_unnamed; i++) {
		if (!inputs->paths[i] && xnnd_result_input(inputs->model, i)->role == XNND_ROLE_FREE) {
			inputs->paths[i] = inputs->unnamed[n_bound++];
			inputs->varying = i;
		}
	}
	inputs->n_requests = n_bound == 1 ? n_unnamed : 1;
	if (n_bound != 1 && n_bound < n_unnamed)
		return xnnd_error_set(&cli->err, -EINVAL, "%s: model \"%s\" has no free input left for this file",
				      inputs->unnamed[n_bound], cli->args[0]);
	return 0;
}

int inputs_init(struct inputs *inputs, struct cli *cli)
{
	size_t n_unnamed = 0;

	*inputs = (struct inputs){ 0 };

	int rc = cli_check(cli, xnnd_client_describe(cli->client, cli->args[0], &inputs->model));

	if (rc < 0)
		return rc;
	inputs->count = inputs->model->frame.header.n_inputs;
	inputs->paths = calloc(inputs->count + 1, sizeof(*inputs->paths));
	inputs->arrays = calloc(inputs->count + 1, sizeof(*inputs->arrays));
	inputs->list = calloc(inputs->count + 1, sizeof(*inputs->list));
	inputs->unnamed = calloc(cli->n_args, sizeof(*inputs->unnamed));
	if (!inputs->paths || !inputs->arrays || !inputs->list || !inputs->unnamed)
		return xnnd_error_no_memory(&cli->err);
	for (size_t i = 1; rc == 0 && i < cli->n_args; i++) {
		const char *arg = cli->args[i], *equals = strchr(arg, '=');

		/* A file's own name may have an equals sign. */
		if (equals && access(arg, F_OK) < 0)
			rc = bind_named(inputs, cli, arg, equals);
		else
			inputs->unnamed[n_unnamed++] = arg;
	}
	return rc < 0 ? rc : bind_unnamed(inputs, cli, n_unnamed);
}

void inputs_fini(struct inputs *inputs)
{
	for (size_t i = 0; inputs->arrays && i < inputs->count; i++)
		array_fini(&inputs->arrays[i]);
	free(inputs->arrays);
	free(inputs->paths);
	free(inputs->list);
	free(inputs->unnamed);
	pixels_fini(&inputs->picture.pixels);
	cJSON_Delete(inputs->info);
	xnnd_result_free(inputs->model);
}

int inputs_info(struct inputs *inputs, struct cli *cli, const cJSON **out)
{
	char *text;
	int rc = inputs->info ? 0
			      : json_parse_reply(cli, xnnd_client_info(cli->client, cli->args[0], &text), &text,
						 &inputs->info);

	*out = inputs->info;
	return rc;
}

/* The shape that the config prepares first, or else the declared one. */
static struct xnnd_shape prepared_shape(const cJSON *info, const struct xnnd_tensor_info *input)
{
	struct xnnd_shape shape = json_shape(json_item(cJSON_GetArrayItem(json_item(info, "shapes"), 0), input->name));

	return shape.rank == XNND_RANK_UNKNOWN ? input->tensor.shape : shape;
}

static int load_picture(struct inputs *inputs, struct cli *cli, const struct file *file,
			const struct xnnd_tensor_info *want, struct array *out)
{
	struct xnnd_tensor_info input = *want;
	const cJSON *info;
	int rc = inputs_info(inputs, cli, &info);

	if (rc < 0)
		return rc;
	input.tensor.shape = prepared_shape(info, want);
	/* A batch that the config prepares is no reason to refuse one picture. */
	if (want->tensor.shape.rank == 4)
		input.tensor.shape.dims[0] = want->tensor.shape.dims[0];
	return picture_parse(file, json_item(info, "image"), &input, out, want->position ? NULL : &inputs->picture,
			     &cli->err);
}

static int load_one(struct inputs *inputs, struct cli *cli, size_t position)
{
	const struct xnnd_tensor_info *want = xnnd_result_input(inputs->model, position);
	struct array *array = &inputs->arrays[position];
	struct file file;
	int rc = file_read(inputs->paths[position], &file, &cli->err);

	if (rc < 0)
		return rc;
	if (position == 0)
		pixels_fini(&inputs->picture.pixels);
	rc = container_is_picture(&file)
		     ? load_picture(inputs, cli, &file, want, array)
		     : array_parse(&file, ".npy, a JSON array, or a PNG, JPEG, WebP or BMP picture", array, &cli->err);
	if (rc == 0)
		rc = array_fit(array, want, &cli->err);
	free(file.data);
	return rc < 0 ? xnnd_error_prefix(&cli->err, rc, "%s", file.name) : 0;
}

static void list_arrays(struct inputs *inputs)
{
	inputs->n_listed = 0;
	for (size_t i = 0; i < inputs->count; i++)
		if (inputs->arrays[i].data)
			inputs->list[inputs->n_listed++] =
				(struct xnnd_input){ xnnd_result_input(inputs->model, i)->name,
						     array_tensor(&inputs->arrays[i]) };
}

int inputs_load(struct inputs *inputs, struct cli *cli, size_t request)
{
	if (request) {
		inputs->paths[inputs->varying] = inputs->unnamed[request];
		array_fini(&inputs->arrays[inputs->varying]);
	}
	for (size_t i = 0; i < inputs->count; i++) {
		if (!inputs->paths[i] || inputs->arrays[i].data)
			continue;

		int rc = load_one(inputs, cli, i);

		if (rc < 0)
			return rc;
	}
	list_arrays(inputs);
	return 0;
}

static struct xnnd_shape noise_shape(const cJSON *info, const struct xnnd_tensor_info *input)
{
	struct xnnd_shape shape = prepared_shape(info, input);
	const cJSON *audio = json_item(info, "audio");
	bool is_signal = audio && json_number(audio, "input") == input->position;
	int64_t window = (int64_t)(json_number(audio, "history") + json_number(audio, "block"));

	for (int axis = 0; axis < shape.rank; axis++)
		if (shape.dims[axis] == XNND_DIM_OPEN)
			shape.dims[axis] = is_signal && json_number(audio, "axis") == axis ? window : 1;
	return shape;
}

int inputs_add_noise(struct inputs *inputs, struct cli *cli)
{
	for (size_t i = 0; i < inputs->count; i++) {
		const struct xnnd_tensor_info *input = xnnd_result_input(inputs->model, i);
		const cJSON *info;
		int rc;

		if (inputs->arrays[i].data || input->role != XNND_ROLE_FREE)
			continue;
		if ((rc = inputs_info(inputs, cli, &info)) < 0)
			return rc;

		struct xnnd_shape shape = noise_shape(info, input);

		if ((rc = array_init(&inputs->arrays[i], input->tensor.dtype, &shape, &cli->err)) < 0)
			return xnnd_error_prefix(&cli->err, rc, "input \"%s\" needs a file", input->name);
		array_fill_noise(&inputs->arrays[i], i);
	}
	list_arrays(inputs);
	return 0;
}
