/* The smallest trainer on the C API: each rank adds up its own series.

   backstay run --no-python --inject rank_killed@step=500 build/examples/counter 1000 */

#include <backstay.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int status) {
  if (status != BACKSTAY_OK) {
    fprintf(stderr, "%s\n", backstay_error());
    exit(status);
  }
}

static int64_t variable(const char* name, int64_t otherwise) {
  return getenv(name) != NULL ? atoll(getenv(name)) : otherwise;
}

int main(int argc, char** argv) {
  const int64_t last = argc > 1 ? atoll(argv[1]) : 1000;
  const int64_t rank = variable("RANK", 0);
  int64_t sum = 0;
  void* data[] = {&sum};

  backstay_layout* layout = backstay_layout_new();
  const backstay_slice slice = {.name = "sum", .dtype = "i64", .count = -1, .owner = rank};
  check(backstay_layout_add(layout, &slice));

  backstay_job* job = NULL;
  int64_t step = 0;
  const void* restored = NULL;
  check(backstay_job_open(rank, variable("WORLD_SIZE", 1), NULL, (const char**)argv, &job));
  check(backstay_job_join(job, layout, &step, &restored));
  if (restored != NULL) {
    check(backstay_job_restore(job, data));
  }

  while (++step <= last) {
    sum += step * (rank + 1);
    check(backstay_job_step(job, (const void**)data, NAN, step == last));
  }
  printf("rank %" PRId64 " has %" PRId64 "\n", rank, sum);
  backstay_job_close(job);
  backstay_layout_free(layout);
  return 0;
}
