/* infer.c: the command that runs a model on files. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/cli/boxes.h"
#include "client/cli/commands.h"
#include "client/cli/draw.h"
#include "client/cli/inputs.h"
#include "client/cli/ranking.h"
#include "client/cli/results.h"
#include "client/cli/table.h"
#include "lib/base/tensor-json.h"

#define MAX_VALUES_SHOWN 32

struct infer {
	struct cli *cli;
	struct inputs inputs;
	size_t top; /* 0 without --top */
	const char *out, *draw;
	bool finds_boxes; /* the model ends in a "boxes" stage */

	/* The request in hand */
	size_t request;
	const char *file; /* NULL unless there are several requests */
	struct xnnd_result *result;
	cJSON *ranking, *boxes;
	struct pixels_view view; /* that the boxes are in */
};

static bool add_elements(cJSON *object, const char *key, const struct xnnd_tensor *tensor)
{
	enum xnnd_dtype dtype = tensor->dtype == XNND_BOOL ? XNND_U8 : tensor->dtype; /* all data is numbers */
	size_t count = xnnd_shape_count(&tensor->shape);
	char *text = malloc(xnnd_json_list_room(dtype, count));

	if (!text)
		return false;
	xnnd_json_write_list(text, dtype, tensor->data, count, true);

	bool ok = cJSON_AddRawToObject(object, key, text);

	free(text);
	return ok;
}

static bool add_output(cJSON *outputs, const struct xnnd_tensor_info *output, bool with_data)
{
	const struct xnnd_tensor *tensor = &output->tensor;
	struct xnnd_tensor dims = { XNND_I64, XNND_SHAPE(tensor->shape.rank), tensor->shape.dims };
	cJSON *item = cJSON_CreateObject();

	return cJSON_AddItemToArray(outputs, item) && cJSON_AddStringToObject(item, "name", output->name) &&
	       cJSON_AddStringToObject(item, "type", xnnd_dtype_name(tensor->dtype)) &&
	       add_elements(item, "shape", &dims) &&
	       (output->scale == 0 || (cJSON_AddNumberToObject(item, "scale", output->scale) &&
				       cJSON_AddNumberToObject(item, "zero_point", output->zero_point))) &&
	       (!with_data || add_elements(item, "data", tensor));
}

static bool add_boxes(cJSON *json, const struct infer *infer)
{
	return cJSON_AddNumberToObject(json, "width", infer->view.across.count) &&
	       cJSON_AddNumberToObject(json, "height", infer->view.down.count) &&
	       cJSON_AddItemReferenceToObject(json, "boxes", infer->boxes);
}

static int print_json(const struct infer *infer)
{
	const struct xnnd_tensor_info *output;
	cJSON *json = cJSON_CreateObject(), *outputs = cJSON_AddArrayToObject(json, "outputs");
	bool ok = outputs && (!infer->file || cJSON_AddStringToObject(json, "file", infer->file)) &&
		  (!infer->ranking || cJSON_AddItemReferenceToObject(json, "top", infer->ranking)) &&
		  (!infer->boxes || add_boxes(json, infer)) &&
		  cJSON_AddNumberToObject(json, "compute_us", (double)xnnd_result_compute_ns(infer->result) / 1e3);

	for (size_t i = 0; ok && (output = xnnd_result_output(infer->result, i)); i++)
		ok = add_output(outputs, output, !infer->out && !infer->top);
	if (ok)
		return json_print(infer->cli, json);
	cJSON_Delete(json);
	return xnnd_error_no_memory(&infer->cli->err);
}

static void print_values(const struct xnnd_tensor_info *output)
{
	size_t count = xnnd_shape_count(&output->tensor.shape);

	for (size_t i = 0; i < XNND_MIN(count, MAX_VALUES_SHOWN); i++) {
		int64_t whole = xnnd_element_get_int(output->tensor.dtype, output->tensor.data, i);

		fputs(i % 8 ? " " : "\n  ", stdout);
		if (output->scale != 0 || xnnd_dtype_is_float(output->tensor.dtype))
			printf("%.6g", real_value(output, i));
		else if (output->tensor.dtype == XNND_U64)
			printf("%" PRIu64, (uint64_t)whole);
		else
			printf("%" PRId64, whole);
	}
	if (count > MAX_VALUES_SHOWN)
		printf("\n  and %zu more; --out or --json gives all", count - MAX_VALUES_SHOWN);
}

static void print_outputs(const struct infer *infer)
{
	const struct xnnd_tensor_info *output;

	for (size_t i = 0; (output = xnnd_result_output(infer->result, i)); i++) {
		printf("output %zu \"%s\": %s%s", i, output->name, xnnd_dtype_name(output->tensor.dtype),
		       xnnd_shape_text(&output->tensor.shape).text);
		if (!infer->out) {
			fputs(output->scale != 0 ? ", as real numbers" : "", stdout);
			print_values(output);
		}
		putchar('\n');
	}
}

static int print_ranking(const struct infer *infer)
{
	const cJSON *last = cJSON_GetArrayItem(infer->ranking, cJSON_GetArraySize(infer->ranking) - 1), *entry;
	struct table table;
	int rc = table_init(&table, &infer->cli->err);

	if (rc < 0)
		return rc;
	cJSON_ArrayForEach(entry, infer->ranking) {
		if (json_number(last, "row") > 0)
			fprintf(table.rows, "row %.0f\t", json_number(entry, "row"));
		fprintf(table.rows, "%.4f\t", json_number(entry, "score"));
		json_print_label(table.rows, entry);
	}
	table_finish(&table);
	return 0;
}

static int rank(struct infer *infer)
{
	const cJSON *info;
	int rc = inputs_info(&infer->inputs, infer->cli, &info);

	if (rc < 0)
		return rc;

	const cJSON *labels = json_item(info, "labels");
	const struct xnnd_tensor_info *output;

	rc = ranking_pick_output(infer->inputs.model, infer->result, &infer->inputs.list[0].tensor.shape, labels,
				 &output, &infer->cli->err);
	if (rc < 0)
		return rc;
	/* A list that lacks a background class, say, would give each class its neighbour's name. */
	if (labels && !ranking_labels_fit(labels, output)) {
		if (!infer->request)
			cli_warn(infer->cli, "there are %d labels for %zu classes, so they are not used",
				 cJSON_GetArraySize(labels), ranking_n_classes(output));
		labels = NULL;
	}
	infer->ranking = ranking_new(output, infer->top, labels);
	return infer->ranking ? 0 : xnnd_error_no_memory(&infer->cli->err);
}

/* Leaves infer->boxes NULL if the input has no pixels for them to be in. */
static int place_boxes(struct infer *infer)
{
	const struct inputs *inputs = &infer->inputs;
	const struct picture *picture = &inputs->picture;
	struct xnnd_error *err = &infer->cli->err;

	if (infer->draw && !picture->pixels.memory)
		return xnnd_error_set(err, -EINVAL, "--draw needs a PNG, JPEG, WebP or BMP picture to draw on");
	infer->view = picture->view;
	if (!picture->pixels.memory && !picture_view_of_tensor(&inputs->arrays[0].shape, &infer->view))
		return infer->top ? xnnd_error_set(err, -EINVAL, "--top needs an input in the shape of a picture") : 0;
	infer->boxes = boxes_new(&xnnd_result_output(infer->result, 0)->tensor, &infer->view,
				 json_item(inputs->info, "labels"), infer->top ? infer->top : SIZE_MAX);
	if (!infer->boxes)
		return xnnd_error_no_memory(err);
	return infer->draw ? draw_boxes(infer->draw, &picture->pixels, infer->boxes, err) : 0;
}

static int save(const struct infer *infer)
{
	size_t n_files = infer->result->frame.header.n_outputs;
	struct result_file *files = calloc(n_files + 1, sizeof(*files));

	if (!files)
		return xnnd_error_no_memory(&infer->cli->err);
	for (size_t i = 0; i < n_files; i++)
		files[i] = (struct result_file){ i, xnnd_result_output(infer->result, i)->tensor };

	int rc = results_write(infer->out, infer->file ? infer->request : RESULTS_ONLY, files, n_files,
			       &infer->cli->err);

	free(files);
	return rc;
}

static int report(struct infer *infer)
{
	int rc = 0;

	if (infer->finds_boxes)
		rc = place_boxes(infer);
	else if (infer->top)
		rc = rank(infer);
	if (rc == 0 && infer->out)
		rc = save(infer);
	if (rc < 0)
		return rc;
	if (infer->cli->json)
		return print_json(infer);
	if (infer->file)
		printf("%s%s:\n", infer->request ? "\n" : "", infer->file);
	if (infer->boxes)
		return boxes_print(infer->boxes, &infer->cli->err);
	if (infer->top)
		return print_ranking(infer);
	print_outputs(infer);
	return 0;
}

static int run_request(struct infer *infer)
{
	struct inputs *inputs = &infer->inputs;
	struct cli *cli = infer->cli;
	int rc = inputs_load(inputs, cli, infer->request);

	if (rc < 0)
		return rc;
	infer->file = inputs->n_requests > 1 ? inputs->unnamed[infer->request] : NULL;
	rc = cli_check(cli,
		       xnnd_client_infer(cli->client, cli->args[0], inputs->list, inputs->n_listed, &infer->result));
	if (rc < 0)
		return infer->file ? xnnd_error_prefix(&cli->err, rc, "%s", infer->file) : rc;
	rc = report(infer);
	xnnd_result_free(infer->result);
	cJSON_Delete(infer->ranking);
	cJSON_Delete(infer->boxes);
	infer->ranking = infer->boxes = NULL;
	return rc;
}

static int check_stateless(struct inputs *inputs, struct cli *cli)
{
	const cJSON *info;
	int rc = inputs_info(inputs, cli, &info);

	if (rc < 0 || !cJSON_IsTrue(json_item(info, "stateful")))
		return rc;
	return xnnd_error_set(
		&cli->err, -EINVAL,
		"model \"%s\" keeps state from step to step, but each of these files would start it afresh. "
		"If they follow each other, join them and use xnnctl stream; if not, add --independent",
		cli->args[0]);
}

/* Only an output of that name is a reason to fetch the info, which says whether a stage makes it. */
static int ask_for_boxes(struct infer *infer)
{
	const struct xnnd_tensor_info *output = xnnd_result_output(infer->inputs.model, 0);
	const cJSON *info = NULL;
	int rc = output && !strcmp(output->name, "boxes") ? inputs_info(&infer->inputs, infer->cli, &info) : 0;

	infer->finds_boxes = json_item(info, "boxes");
	return rc;
}

static bool are_one_file(const char *path, const char *other_path)
{
	struct stat file, other;

	return stat(path, &file) == 0 && stat(other_path, &other) == 0 && file.st_dev == other.st_dev &&
	       file.st_ino == other.st_ino;
}

static int check_draw(const struct infer *infer)
{
	const struct inputs *inputs = &infer->inputs;
	struct cli *cli = infer->cli;

	if (!path_ends_with(infer->draw, ".png"))
		return xnnd_error_set(&cli->err, CLI_USAGE, "--draw takes a name that ends in .png, not \"%s\"",
				      infer->draw);
	if (!infer->finds_boxes)
		return xnnd_error_set(
			&cli->err, -EINVAL,
			"--draw needs a model whose \"pipeline\" ends in a \"boxes\" stage, and \"%s\" has none",
			cli->args[0]);
	if (inputs->n_requests > 1 || !inputs->paths[0])
		return xnnd_error_set(&cli->err, CLI_USAGE, "--draw takes one picture");
	if (are_one_file(infer->draw, inputs->paths[0]))
		return xnnd_error_set(&cli->err, -EEXIST, "--draw would replace %s; give it another name",
				      inputs->paths[0]);
	return 0;
}

static int run_infer(struct cli *cli)
{
	struct infer infer = { .cli = cli, .out = cli_option(cli, "out"), .draw = cli_option(cli, "draw") };
	int rc = cli_option_count(cli, "top", 1, XNND_MAX_ELEMENTS, &infer.top);

	if (rc == 0)
		rc = cli_option_folder(cli, "out", "a folder");
	if (rc == 0)
		rc = inputs_init(&infer.inputs, cli);
	if (rc == 0)
		rc = ask_for_boxes(&infer);
	if (rc == 0 && infer.draw)
		rc = check_draw(&infer);
	if (rc == 0 && infer.inputs.n_requests > 1 && !cli_option(cli, "independent"))
		rc = check_stateless(&infer.inputs, cli);
	for (; rc == 0 && infer.request < infer.inputs.n_requests; infer.request++)
		rc = run_request(&infer);
	inputs_fini(&infer.inputs);
	return rc;
}

const struct cli_command cli_infer = {
	.name = "infer",
	.usage = "MODEL [NAME=]FILE... [--out DIR] [--top K] [--draw OUT.png] [--independent]",
	.summary = "run a model on .npy files, JSON arrays or pictures; - is standard input",
	.min_args = 1,
	.max_args = SIZE_MAX,
	.options = { CLI_VALUE("out"), CLI_VALUE("top"), CLI_VALUE("draw"), CLI_FLAG("independent") },
	.run = run_infer,
};
