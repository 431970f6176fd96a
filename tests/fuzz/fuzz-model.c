/* A model file of any format, through import, planning and one run. */
#include "tests/fuzz/fuzz.h"
#include "tests/support/any-model.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct test_any_result result;

	FUZZ_EXPECT(test_any_run_bytes(data, size, &result) == 0 || result.err.message[0]);
	test_any_result_fini(&result);
	return 0;
}
