/* import.h: from a file's bytes to a graph of its format's operators. Importers never call XNNPACK. */
#pragma once

#include "lib/graph/graph.h"

struct xnnd_file_settings;

/* Aligned to a cache line, with a readable tail. It outlives the program. */
struct xnnd_bytes {
	const uint8_t *data;
	size_t size;
};

struct xnnd_weight_file {
	struct xnnd_bytes bytes;
	char name[256];
};

/* A model's file, and the way to the files beside it. */
struct xnnd_import {
	struct xnnd_bytes file;
	const char *method; /* NULL for the default */
	/* The file at the relative path @name, which may not leave the model's folder. Returns 0 or -errno. */
	int (*open)(const struct xnnd_import *import, const char *name, struct xnnd_bytes *out, struct xnnd_error *err);
	/*
	 * The @index-th .ptd file that holds the program's weights: those in @weights, or else the one that
	 * lib/base/ptd.h chooses. Returns 0, -ENOENT after the last one, or another -errno.
	 */
	int (*open_weights)(const struct xnnd_import *import, size_t index, struct xnnd_weight_file *out,
			    struct xnnd_error *err);
	void *context;
	const char *const *weights; /* the .ptd files that the settings name */
	size_t n_weights;
	double quality;		  /* from 0 to 1: chooses within a file that holds several sizes of its model */
	struct xnnd_store *store; /* that the files lie in; may be NULL */
};

/* What the file says of an input or an output. Its type and shape are its value's. */
struct xnnd_program_port {
	const char *name, *alias; /* either may be NULL */
	float scale;		  /* 0 unless it is quantised */
	int32_t zero_point;
};

struct xnnd_program_operator {
	struct xnnd_program_operator *next;
	const char *name;
	uint32_t count;
};

/* Everything in it is allocated from the graph's region, or borrowed from the files. */
struct xnnd_program {
	struct xnnd_graph *graph; /* made before the importer is called */
	const char *format, *method;
	struct xnnd_program_port *inputs, *outputs; /* one for each of the graph's */
	struct xnnd_program_operator *operators;    /* by name */
	struct xnnd_error unsupported;		    /* empty if it can run */
	const struct xnnd_file_settings *settings;  /* NULL if the file brings none */
};

/*
 * Detects the format, imports and verifies. Returns 0 (also when something is unsupported), -EBADMSG, -ENOTSUP
 * (the file as a whole), -EINVAL (no such method) or -ENOMEM. The caller ends @program either way.
 */
int xnnd_import_program(const struct xnnd_import *import, struct xnnd_program *program, struct xnnd_error *err);
void xnnd_program_fini(struct xnnd_program *program);

/* For importers: counts one use of an operator, by its name in the format. Copies @name. */
void xnnd_program_count(struct xnnd_program *program, const char *name);
/*
 * For importers: adds an operator, attribute or type to the list of what is unsupported, unless it is there. Go on
 * importing, so that the list is whole and the ports are known. Nodes are then neither verified nor expanded.
 */
void xnnd_program_refuse(struct xnnd_program *program, const char *format, ...) XNND_PRINTF(2, 3);

/* For importers: spreads @count integers of 2 or 4 @bits out to a byte each. The first is in a byte's lowest bits. */
void xnnd_import_widen(const uint8_t *packed, size_t count, unsigned bits, bool is_signed, uint8_t *out);

struct xnnd_importer {
	const char *format;
	bool (*detect)(struct xnnd_bytes file);
	int (*import)(const struct xnnd_import *import, struct xnnd_program *program, struct xnnd_error *err);
	/* Calls @visit with the name of each operator that it supports, for the manual. */
	void (*list_operators)(void (*visit)(const char *name, void *context), void *context);
};

/* In the order that they are tried; ends with NULL. */
extern const struct xnnd_importer *const xnnd_importers[];
