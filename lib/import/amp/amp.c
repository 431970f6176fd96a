#include "lib/import/amp/amp.h"

#include <string.h>

#include "lib/import/amp/nam.h"
#include "lib/import/amp/rtneural.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static size_t start_of_text(struct xnnd_bytes file)
{
	size_t length = strlen(BYTE_ORDER_MARK);
	size_t start = file.size >= length && memcmp(file.data, BYTE_ORDER_MARK, length) == 0 ? length : 0;

	while (start < file.size && file.data[start] && strchr(" \t\r\n", file.data[start]))
		start++;
	return start;
}

static bool detect(struct xnnd_bytes file)
{
	size_t start = start_of_text(file);

	return start < file.size && file.data[start] == '{';
}

static void read_network(struct amp_network *net, yyjson_val *root, double quality)
{
	if (amp_field(root, "architecture")) {
		net->program->format = "nam";
		nam_read(net, root, quality);
	} else if (amp_field(root, "in_shape")) {
		net->program->format = "rtneural";
		rtneural_read_layers(net, root);
	} else if (amp_field(root, "model_data")) {
		net->program->format = "rtneural";
		rtneural_read_state_dict(net, root);
	} else {
		amp_fail(net, -EBADMSG,
			 "the file is JSON, but no amplifier model: it has no \"architecture\" as a .nam file has, "
			 "and no \"in_shape\" or \"model_data\" as RTNeural's have");
	}
}

static int import_model(const struct xnnd_import *import, struct xnnd_program *program, struct xnnd_error *err)
{
	size_t start = start_of_text(import->file);
	yyjson_read_err cause;
	/* Python's json module writes NaN for a loudness that could not be measured. */
	yyjson_doc *doc = yyjson_read_opts((char *)import->file.data + start, import->file.size - start,
					   YYJSON_READ_ALLOW_INF_AND_NAN, NULL, &cause);

	if (!doc && cause.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION)
		return xnnd_error_no_memory(err);
	if (!doc)
		return xnnd_error_set(err, -EBADMSG, "the file's JSON is broken at byte %zu: %s", start + cause.pos,
				      cause.msg);

	struct amp_network net = { .program = program, .err = err };

	read_network(&net, yyjson_doc_get_root(doc), import->quality);
	yyjson_doc_free(doc);
	return net.status;
}

const struct xnnd_importer xnnd_importer_amp = {
	.format = "amp",
	.detect = detect,
	.import = import_model,
};
