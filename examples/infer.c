/* Asks the daemon to read a digit: cc infer.c $(pkg-config --cflags --libs libxnnd) */
#include <stdio.h>
#include <xnnd/client.h>

int main(void)
{
	float picture[8][8] = { { 0 } };
	struct xnnd_input input = { "picture", { XNND_F32, { 4, { 1, 1, 8, 8 } }, picture } };
	struct xnnd_client *client;
	struct xnnd_result *result;

	for (int y = 0; y < 8; y++)
		picture[y][3] = picture[y][4] = 1;
	if (xnnd_client_new(NULL, &client) < 0)
		return 1;

	int rc = xnnd_client_infer(client, "digits", &input, 1, &result);

	if (rc == 0) {
		const float *scores = xnnd_result_output(result, 0)->tensor.data;

		printf("a one, with a score of %.2f\n", scores[1]);
		xnnd_result_free(result);
	} else {
		fprintf(stderr, "%s\n", xnnd_client_error(client));
	}
	xnnd_client_free(client);
	return rc < 0;
}
