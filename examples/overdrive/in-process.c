/*
 * The overdrive inside this process, with no daemon and no added latency. Standard input and output stand in for a
 * sound card: raw floats, 48 kHz, mono.
 *
 *   cc in-process.c -o in-process $(pkg-config --cflags --libs libxnnd-engine)
 *   sox in.wav -t f32 -r 48000 -c 1 - | ./in-process overdrive.onnx 0.8 | play -t f32 -r 48000 -c 1 -
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <xnnd/engine.h>

#define PERIOD 128 /* the model's block is the host's */
#define HISTORY 63

/* What a host calls on its audio thread. The inputs are the signal and the knob. */
static void callback(struct xnnd_engine_instance *instance, float drive, float samples[PERIOD])
{
	memcpy(xnnd_engine_input(instance, 0)->data, samples, PERIOD * sizeof(float));
	*(float *)xnnd_engine_input(instance, 1)->data = drive;
	if (xnnd_engine_run(instance) == 0)
		memcpy(samples, xnnd_engine_output(instance, 0)->data, PERIOD * sizeof(float));
}

int main(int argc, char **argv)
{
	const struct xnnd_engine_setting settings[] = {
		{ .key = XNND_ENGINE_AUDIO, .values = (double[]){ PERIOD, HISTORY }, .n_values = 2 },
		{ .key = XNND_ENGINE_CONTROL, .name = "drive", .values = (double[]){ 0.5 }, .n_values = 1 },
	};
	struct xnnd_engine_model *model = NULL;
	struct xnnd_engine_instance *instance;
	float samples[PERIOD] = { 0 };

	if (argc != 3) {
		fprintf(stderr, "Usage: %s overdrive.onnx DRIVE\n", argv[0]);
		return 2;
	}
	if (xnnd_engine_model_open(argv[1], settings, 2, &model) < 0 ||
	    xnnd_engine_instance_new(model, &instance) < 0) {
		fprintf(stderr, "%s\n", xnnd_engine_error());
		xnnd_engine_model_close(model);
		return 1;
	}

	float drive = strtof(argv[2], NULL);

	for (size_t n_frames; (n_frames = fread(samples, sizeof(float), PERIOD, stdin)) > 0;) {
		callback(instance, drive, samples);
		fwrite(samples, sizeof(float), n_frames, stdout);
	}
	xnnd_engine_instance_free(instance);
	xnnd_engine_model_close(model);
	return 0;
}
