/* inputs.h: from "MODEL [NAME=]FILE..." to tensors. */
#pragma once

#include "client/cli/json.h"
#include "client/cli/picture.h"

/* The arrays are by the model's positions. */
struct inputs {
	struct xnnd_result *model; /* its description */
	size_t count;		   /* of its inputs */
	const char **paths;	   /* NULL where no file is given */
	struct array *arrays;	   /* data is NULL where nothing is loaded */

	/* Files without a name. If just one free input is left for them, each makes a request of its own. */
	const char **unnamed;
	size_t n_requests, varying;

	/* The loaded arrays, as xnnd_client_infer() takes them. */
	struct xnnd_input *list;
	size_t n_listed;

	struct picture picture; /* of the first input; its pixels' memory is NULL if that is no picture file */
	cJSON *info;		/* see inputs_info() */
};

/* Describes the model and matches the files to its inputs, without reading them. Call _fini() after a failure too. */
int inputs_init(struct inputs *inputs, struct cli *cli);
void inputs_fini(struct inputs *inputs);

/* The model's info, which is fetched when it is first needed and belongs to @inputs. */
int inputs_info(struct inputs *inputs, struct cli *cli, const cJSON **out);
/* Reads the files of request number @request, and lists them. */
int inputs_load(struct inputs *inputs, struct cli *cli, size_t request);
/* Gives noise to each free input that has no array, and lists all. Open axes are as the config has them, or 1. */
int inputs_add_noise(struct inputs *inputs, struct cli *cli);
