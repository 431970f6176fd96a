/*
 * fields.h: reads the members of an amplifier file's JSON objects. A member that is null counts as absent.
 * One of the wrong kind fails the network, and gives a harmless value.
 */
#pragma once

#include <yyjson.h>

#include "lib/import/amp/network.h"

#define AMP_REQUIRED 0 /* in place of a count's fallback */

/* NULL if it is absent, or if @object is no object. */
yyjson_val *amp_field(yyjson_val *object, const char *key);

/* These must be there. A list is not empty. */
yyjson_val *amp_field_object(struct amp_network *net, yyjson_val *object, const char *key);
yyjson_val *amp_field_list(struct amp_network *net, yyjson_val *object, const char *key);
const char *amp_field_text(struct amp_network *net, yyjson_val *object, const char *key);

/* A finite number. */
double amp_field_number(struct amp_network *net, yyjson_val *object, const char *key, double fallback);
/* true, false, 1 or 0. */
bool amp_field_flag(struct amp_network *net, yyjson_val *object, const char *key, bool fallback);
/* A whole number from 1 to AMP_MAX_CHANNELS. */
int64_t amp_field_count(struct amp_network *net, yyjson_val *object, const char *key, int64_t fallback);
/* Sets the network's rate from the member, which may be a number in quotes. Does nothing if it is absent. */
void amp_field_rate(struct amp_network *net, yyjson_val *object, const char *key);

/* These read a value itself, which messages call @name. */
int64_t amp_read_count(struct amp_network *net, yyjson_val *value, const char *name, int64_t max);
float amp_read_weight(struct amp_network *net, yyjson_val *value, const char *name);
/* Lists within lists, of exactly @shape. The result comes from amp_alloc(). */
float *amp_read_tensor(struct amp_network *net, yyjson_val *value, const char *name, struct xnnd_shape shape);
