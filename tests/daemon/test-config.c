#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/json.h"
#include "daemon/config/config.h"
#include "daemon/workers/cores.h"
#include "tests/support/suite.h"

/* The texts here have ' for ". */
static int parse(const char *text, size_t size, struct xnnd_config **out, struct xnnd_error *err)
{
	char *copy = malloc(size + 1);

	for (size_t i = 0; i < size; i++)
		copy[i] = text[i] == '\'' ? '"' : text[i];

	int r = xnnd_config_parse(copy, size, "/etc/x/c.json", out, err);

	free(copy);
	return r;
}

static struct xnnd_config *parse_ok(const char *text)
{
	struct xnnd_config *config = NULL;
	struct xnnd_error err;

	assert_ok(parse(text, strlen(text), &config, &err), &err);
	return config;
}

static const char everything[] =
	"{ 'socket': 'run/s', 'socket_mode': '0600', 'socket_group': 'root', 'workers': 3, 'drain_ms': 5,\n"
	"  'memory_limit': '1.5 GiB', 'limits': { 'pipeline': 9, 'request_bytes': 8192, 'plan_bytes': '2m' },\n"
#ifdef HAVE_LLHTTP
	"  'http': { 'listen': '[::1]:8000', 'hosts': ['a', 'b'], 'idle_ms': 70 },"
#endif
	"  // a comment\n"
	"  'models': { 'a': { 'path': '/m.pte', 'method': 'f', 'instances': 2, 'queue': 4, 'plans': 5,\n"
	"    'shapes': [{ 'x': [1, 3], '1': [] }, { 'x': [0] }], 'strict_shapes': true, /* another */\n"
	"    'constants': { 'sr': 16000, 'm': [[1, 2], [3, true]] }, 'controls': { 'gain': 0.5 },\n"
	"    'state': { 'out': 'in', '2': 3 }, 'labels': 'l.txt', 'users': ['root', 7], 'groups': 8,\n"
	"    'audio': { 'rate': 16000, 'block': 512, 'history': 64, 'channels': 2, 'input': 0, 'axis': -1 },\n"
	"    'realtime': { 'priority': 70, 'cpu': [1, 2], 'poll_us': 50 },\n"
	"    'image': { 'mean': 127.5, 'scale': [1, 2, 3], 'channels': 'bgr', 'resize': 'pad' } } },\n"
	"  'sharing': 'per_worker' }";

START_TEST(config_reads_the_top_level)
{
	struct xnnd_config *c = parse_ok(everything);

	ck_assert_str_eq(c->socket, "/etc/x/run/s");
#ifdef HAVE_LLHTTP
	ck_assert_str_eq(c->http.listen, "[::1]:8000");
	ck_assert(c->http.n_hosts == 2 && strcmp(c->http.hosts[1], "b") == 0 && c->http.idle_ms == 70);
#endif
	ck_assert(c->socket_mode == 0600 && c->socket_group == 0 && c->workers == 3 && c->drain_ms == 5);
	ck_assert_uint_eq(c->memory_limit, 3u << 29);
	ck_assert(c->limits.pipeline == 9 && c->limits.request_bytes == 8192 && c->limits.plan_bytes == 2 << 20);
	ck_assert_uint_eq(c->limits.stall_ms, 30000);
	xnnd_config_free(c);
}
END_TEST

START_TEST(config_reads_a_model)
{
	struct xnnd_config *c = parse_ok(everything);
	const struct xnnd_model_config *m = xnnd_config_find(c, "a");
	const struct xnnd_model_options *o = &m->options;

	ck_assert_str_eq(m->path, "/m.pte");
	ck_assert_str_eq(m->labels_path, "/etc/x/l.txt");
	ck_assert(m->sharing == XNND_SHARING_PER_WORKER && m->instances == 2 && m->queue == 4 && m->plans == 5);
	ck_assert(m->strict_shapes && m->n_shapes == 2 && m->shapes[0].n_inputs == 2);
	ck_assert(xnnd_shape_equal(&m->shapes[0].inputs[0].shape, &XNND_SHAPE(1, 3)));
	ck_assert(o->n_constants == 2 && o->constants[1].n_values == 4 && o->constants[1].values[3] == 1);
	ck_assert(o->n_controls == 1 && o->controls[0].values[0] == 0.5 && o->n_state == 2);
	ck_assert_str_eq(o->state[0].output, "out");
	ck_assert_str_eq(o->state[0].input, "in");
	ck_assert_str_eq(o->state[1].input, "3");
	ck_assert_str_eq(o->audio.input, "0");
	ck_assert(o->audio.rate == 16000 && m->audio_channels == 2 && o->audio.block == 512 && o->audio.history == 64);
	ck_assert(o->audio.has_axis && o->audio.axis == -1);
	ck_assert(m->realtime.enabled && m->realtime.priority == 70 && m->realtime.cpus[1] == 2);
	ck_assert(m->image.enabled && m->image.mean[2] == 127.5 && m->image.scale[2] == 3);
	ck_assert_str_eq(m->image.channels, "bgr");
	ck_assert(m->access.restricted && m->access.n_users == 2 && m->access.users[1] == 7 &&
		  m->access.groups[0] == 8);
	xnnd_config_free(c);
}
END_TEST

static const char *const variants[] = {
	"{'models': {'m': {'path': 'caf\xc3\xa9 //#,}.onnx', 'sharing': 'per_model'}}}",
	"\xef\xbb\xbf{'models': {'m': {'path': 'caf\\u00e9 //#,}.onnx', 'sharing': 'PerModel'}}}",
	"{\r\n'sharing': 'PerModel',\r\n'models': {'m': {'path': 'caf\xc3\xa9 //#,}.onnx'}}\r\n}\r\n",
	"// it's\n{'models': /* 'a': */ {'m': {'path': 'caf\xc3\xa9 //#,}.onnx', # x\n'sharing': 'per_model'}}} // end",
	"{'models': {'m': {'shapes': [], 'path': 'caf\xc3\xa9 //#,}.onnx', 'sharing': 'per_model', /**/ },\n},}",
};

START_TEST(config_takes_what_editors_and_people_write)
{
	struct xnnd_config *config = parse_ok(variants[_i]);

	ck_assert_uint_eq(config->n_models, 1);
	ck_assert_str_eq(config->models[0]->path, "/etc/x/caf\xc3\xa9 //#,}.onnx");
	ck_assert_int_eq(config->models[0]->sharing, XNND_SHARING_PER_MODEL);
	xnnd_config_free(config);
}
END_TEST

#define MODEL(keys) "{'models': {\n'm': {'path': 'p',\n" keys "}}}"

static const struct {
	const char *text, *place, *words;
} faults[] = {
	{ "", "1", "ends too early" },
	{ "[]", "1", "must be a JSON object" },
	{ "{}", "1", "\"models\" is missing" },
	{ "{'models': {}}\n}", "2", "not valid JSON" },
	{ "{\n'workers': 1\n'models': {}}", "3", "not valid JSON" },
	{ "{'models': {,}}", "1", "not valid JSON" },
	{ "{'models': {}}\n/* open", "2", "not valid JSON" },
	{ "{\n'socket': 'open,\n'models': {}}", "2", "not valid JSON" },
	{ "{'socket': 'a\\':',\n/*\n*/'wrokers': 1}", "3",
	  "unknown key \"wrokers\"; the nearest valid one is \"workers\"" },
	{ "{'Models': {}}", "1", "nearest valid one is \"models\"" },
	{ "{'workers': 1,\r\n'models': {},\r\n'workers': 2}", "3",
	  "duplicate key \"workers\"; the first is on line 1" },
	{ "{'models': {'a': {'path': 'p'},\n'a': {'path': 'p'}}}", "2", "duplicate key \"a\"" },
	{ "{\n'socket': 'c:\\users'}", "2", "four hexadecimal digits" },
	{ "{'workers\\u0000s': 1}", "1", "not all 0" },
	{ MODEL("'constants': {'seed': -9007199254740993}"), "3",
	  "would be rounded, at or just before: 9007199254740993" },
	{ "{'workers': 0}", "1", "from 1 to 256" },
	{ "{'workers': 1.5}", "1", "whole number" },
	{ "{'memory_limit': '12 parsecs'}", "1", "size like" },
	{ "{'memory_limit': 'nan'}", "1", "size like" },
	{ "{'socket_mode': 660}", "1", "octal" },
	{ "{'socket_group': 'no such group'}", "1", "there is no group" },
#ifdef HAVE_LLHTTP
	{ "{'http': {'listen': 'host:99999'}}", "1", "address like" },
	{ "{'http': {'listen': ':8000'}}", "1", "address like" },
#else
	{ "{'http': {'listen': 'host:8000'}}", "1", "built without" },
#endif
	{ "{'http': {'hosts': ['host:80']}}", "1", "without a port" },
	{ "{'models': []}", "1", "must be an object" },
	{ "{'models': {'': {'path': 'p'}}}", "1", "name must be" },
	{ "{'models': {\n'm': 'p'}}", "2", "model \"m\": it must be an object" },
	{ "{'models': {\n'm': {}}}", "2", "\"path\" is missing" },
	{ MODEL("'sharing': 'per-worker'"), "3", "nearest valid one is \"per_worker\"" },
	{ MODEL("'shapes': [{'x': [1]},\n{'x': [-1]}]"), "4", "the shape of \"x\"" },
	{ MODEL("'shapes': [[1, 2]]"), "3", "a list like" },
	{ MODEL("'shapes': [{'x': [1,1,1,1,1,1,1,1,1]}]"), "3", "at most 8" },
	{ MODEL("'shapes': [{'x': [65536, 65536]}]"), "3", "elements" },
	{ MODEL("'constants': {'x': ['1']}"), "3", "numbers" },
	{ MODEL("'state': {'x': null}"), "3", "from outputs to inputs" },
	{ MODEL("'audio': {'rate': 8000}"), "3", "needs \"block\"" },
	{ MODEL("'audio': {\n'blok': 1}"), "4", "nearest valid one is \"block\"" },
	{ MODEL("'image': {'mean': [1, 2]}"), "3", "three" },
	{ MODEL("'image': {'resize': 'fit'}"), "3", "one of \"stretch\", \"crop\", \"pad\"" },
	{ MODEL("'realtime': {}, 'sharing': 'Global'"), "3", "takes a lock" },
	{ MODEL("'realtime': {}, 'threads': 2"), "3", "\"threads\" above 1" },
	{ MODEL("'realtime': {'cpu': [0, -1]}"), "3", "\"cpu\" must be" },
	{ MODEL("'constants': {'x': [[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]}"), "3",
	  "nested more than 32" },
};

START_TEST(config_errors_give_the_line_and_the_cause)
{
	struct xnnd_config *config = NULL;
	struct xnnd_error err;
	char place[32];

	snprintf(place, sizeof(place), "/etc/x/c.json:%s: ", faults[_i].place);
	ck_assert_int_eq(parse(faults[_i].text, strlen(faults[_i].text), &config, &err), -EINVAL);
	ck_assert_msg(strstr(err.message, place) == err.message && strstr(err.message, faults[_i].words), "%s",
		      err.message);
	ck_assert_ptr_null(config);
}
END_TEST

START_TEST(config_keeps_every_number_that_a_double_holds)
{
	struct xnnd_config *config = parse_ok(MODEL(
		"'constants': {'a\\\\u': [4611686018427387904, 0.12345678901234567891, 12345678901234567891e-3]}"));
	const struct xnnd_input_value *value = &config->models[0]->options.constants[0];

	ck_assert_str_eq(value->name, "a\\u");
	ck_assert(value->values[0] == 0x1p62 && value->values[1] == 0.12345678901234567891 && value->n_values == 3);
	xnnd_config_free(config);
}
END_TEST

/* None is strict JSON, but each opens in format 1. */
static const struct {
	const char *text, *name;
	double value;
} lax_constants[] = {
	{ MODEL("'constants': {'x': 0660}"), "x", 660 },
	{ MODEL("'constants': {'x': -01}"), "x", -1 },
	{ MODEL("'constants': {'x': 1.}"), "x", 1 },
	{ MODEL("'constants': {'x': -.5}"), "x", -0.5 },
	{ MODEL("'constants': {'x': 2.e3}"), "x", 2000 },
	{ MODEL("'constants': {'a\tb\r\x01': 1}"), "a\tb\r\x01", 1 },
	{ MODEL("'constants': {'caf\xe9\xff': 1}"), "caf\xe9\xff", 1 },
	{ MODEL("'constants':\f{\v'x':\x01 1}") "\x1a", "x", 1 },
};

START_TEST(config_takes_the_lax_json_that_may_be_stored)
{
	struct xnnd_config *config = parse_ok(lax_constants[_i].text);
	const struct xnnd_input_value *constant = &config->models[0]->options.constants[0];

	ck_assert_str_eq(constant->name, lax_constants[_i].name);
	ck_assert_uint_eq(constant->n_values, 1);
	ck_assert_double_eq(constant->values[0], lax_constants[_i].value);
	xnnd_config_free(config);
}
END_TEST

START_TEST(large_counts_print_as_whole_numbers)
{
	struct xnnd_json json = xnnd_json_begin();

	xnnd_json_number(&json, json.root, "ns", 1000000000000010);
	xnnd_json_number(&json, json.root, "share", 0.25);

	char *text = xnnd_json_print(xnnd_json_finish(&json));

	ck_assert_str_eq(text, "{\"ns\":1000000000000010,\"share\":0.25}");
	free(text);
}
END_TEST

START_TEST(config_refuses_every_cut_and_survives_any_byte)
{
	uint64_t seed = 1;

	for (size_t i = 0; i + 1 < sizeof(everything); i++) {
		struct xnnd_config *config = NULL;
		char text[sizeof(everything)];
		struct xnnd_error err;

		ck_assert_int_eq(parse(everything, i, &config, &err), -EINVAL);
		memcpy(text, everything, sizeof(text));
		text[i] = "'\\/*#,:[]{}-0\n"[test_between(&seed, 0, 14)];

		int r = parse(text, sizeof(text) - 1, &config, &err);

		ck_assert_int_eq(r, config ? 0 : -EINVAL);
		xnnd_config_free(config);
	}
}
END_TEST

static void put(const char *path, const char *text)
{
	FILE *file = fopen(path, "w");

	ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

START_TEST(cores_follow_the_tightest_cgroup_quota)
{
	static const char *const made[] = {
		"cpu/cpu.cfs_period_us", "cpu/cpu.cfs_quota_us", "cpu", "a/b/cpu.max", "a/b", "a/cpu.max", "a", "self",
	};
	char folder[] = "/tmp/xnnd-cgroup-XXXXXX";

	ck_assert(mkdtemp(folder) && chdir(folder) == 0);
	ck_assert(mkdir("a", 0700) == 0 && mkdir("a/b", 0700) == 0 && mkdir("cpu", 0700) == 0);
	put("self", "0::/a/b\n");
	put("a/b/cpu.max", "max 100000\n");
	ck_assert_uint_eq(xnnd_quota_cores("self", "."), UINT32_MAX);
	put("a/cpu.max", "250000 100000\n");
	ck_assert_uint_eq(xnnd_quota_cores("self", "."), 3);
	put("self", "5:cpuset:/a\n4:cpu,cpuacct:/container\n");
	put("cpu/cpu.cfs_period_us", "100000\n");
	put("cpu/cpu.cfs_quota_us", "-1\n");
	ck_assert_uint_eq(xnnd_quota_cores("self", "."), UINT32_MAX);
	put("cpu/cpu.cfs_quota_us", "50000\n");
	ck_assert_uint_eq(xnnd_quota_cores("self", "."), 1);
	for (size_t i = 0; i < XNND_COUNT(made); i++)
		remove(made[i]);
	rmdir(folder);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_test(tests, config_reads_the_top_level);
	tcase_add_test(tests, config_reads_a_model);
	tcase_add_loop_test(tests, config_takes_what_editors_and_people_write, 0, XNND_COUNT(variants));
	tcase_add_loop_test(tests, config_errors_give_the_line_and_the_cause, 0, XNND_COUNT(faults));
	tcase_add_test(tests, config_keeps_every_number_that_a_double_holds);
	tcase_add_loop_test(tests, config_takes_the_lax_json_that_may_be_stored, 0, XNND_COUNT(lax_constants));
	tcase_add_test(tests, large_counts_print_as_whole_numbers);
	tcase_add_test(tests, config_refuses_every_cut_and_survives_any_byte);
	tcase_add_test(tests, cores_follow_the_tightest_cgroup_quota);
}
