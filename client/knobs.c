#include "client/knobs.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/result.h"

static int refuse(const struct xnnd_stream *stream, const char *name, size_t n_values, struct xnnd_error *err)
{
	const struct xnnd_result *description = xnnd_stream_description(stream);
	const struct xnnd_tensor_info *input = xnnd_result_find_input(description, name);
	char names[512] = "";

	if (input && input->role == XNND_ROLE_CONTROL)
		return xnnd_error_set(err, -EINVAL, "control \"%s\" has the shape %s, which %zu values do not fill",
				      name, xnnd_shape_text(&input->tensor.shape).text, n_values);
	for (size_t i = 0; (input = xnnd_result_input(description, i)); i++)
		if (input->role == XNND_ROLE_CONTROL)
			snprintf(names + strlen(names), sizeof(names) - strlen(names), "%s\"%s\"", *names ? ", " : "",
				 input->name);
	return xnnd_error_set(err, -ENOENT, "there is no control \"%s\"; the config lists %s", name,
			      *names ? names : "none in \"controls\"");
}

/* Takes one control's part of *@text. @values has room for all that the text can hold. */
static int set_one(struct xnnd_stream *stream, const char **text, double *values, struct xnnd_error *err)
{
	size_t length = strcspn(*text, "="), n_values = 0;
	const char *at = *text + length;
	char name[256], *end;

	if (!*at)
		return xnnd_error_set(err, -EINVAL, "expected CONTROL=VALUE, not \"%s\"", *text);
	snprintf(name, sizeof(name), "%.*s", (int)length, *text);
	do {
		values[n_values] = strtod(++at, &end);
		if (end == at || (*end && *end != ',') || !isfinite(values[n_values++]))
			return xnnd_error_set(err, -EINVAL, "control \"%s\": \"%s\" is not a number", name, at);
		at = end;
	} while (*at && at[1 + strcspn(at + 1, ",=")] != '=');
	*text = *at ? at + 1 : at;
	return xnnd_stream_set_control(stream, name, values, n_values) < 0 ? refuse(stream, name, n_values, err) : 0;
}

int knobs_set(struct xnnd_stream *stream, const char *text, struct xnnd_error *err)
{
	double *values = calloc(strlen(text) + 1, sizeof(*values));
	int status = values ? 0 : xnnd_error_no_memory(err);

	while (status == 0 && *text)
		status = set_one(stream, &text, values, err);
	free(values);
	return status < 0 ? xnnd_error_prefix(err, status, "--set") : 0;
}
