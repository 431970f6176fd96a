/* companions.h: a model's file and the files that belong with it, found without the engine. */
#pragma once

#include "proto/frame.h"

/* The first is the model, under its full path. The others are named relative to its folder. */
struct xnnd_model_files {
	char *names[XNND_FRAME_MAX_FDS];
	int fds[XNND_FRAME_MAX_FDS];
	uint16_t count;
};

/*
 * Opens @path and, for an ExecuTorch program, the .ptd files beside it, or the external data that an ONNX model names.
 * Companions that do not exist are left for the daemon to miss. Call _fini() after a failure too.
 */
int xnnd_model_files_init(struct xnnd_model_files *files, const char *path, struct xnnd_error *err);
void xnnd_model_files_fini(struct xnnd_model_files *files);
