/* Backstay's C API. docs/c-api.md is its manual, and examples/counter.c a whole program. */
#ifndef BACKSTAY_H
#define BACKSTAY_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Every function that returns an int returns one of these. They suit exit(). */
enum {
  BACKSTAY_OK = 0,
  BACKSTAY_FAILED = 1,
  BACKSTAY_BAD_INPUT = 2,
  /* The job has been stopped, with its state saved. */
  BACKSTAY_STOPPED = 75
};

/* Why the calling thread's last call failed. */
const char* backstay_error(void);

/* ---- Layouts: which parts of which tensors a rank holds. ---- */

typedef struct backstay_layout backstay_layout;

enum { BACKSTAY_SHARED = -1 };

/* A box of a logical tensor, and a range of the box's elements in row-major order. */
typedef struct {
  const char* name;
  /* "f32", "bf16", "f16", "f64", "f8_e4m3", "f8_e5m2", "bool", "i8" to "i64" or "u8" to "u64". */
  const char* dtype;
  int32_t axes;
  const int64_t* shape;
  /* Null for the whole tensor. */
  const int64_t* box_start;
  const int64_t* box_shape;
  int64_t first;
  /* -1 for the rest of the box. */
  int64_t count;
  /* BACKSTAY_SHARED if the ranks' slices cover the tensor once. Otherwise this rank's number: each
     rank then has its own tensor of this name. */
  int64_t owner;
  /* Nonzero for weights and moments, which are never saved unless they are finite. */
  int32_t must_be_finite;
} backstay_slice;

backstay_layout* backstay_layout_new(void);
void backstay_layout_free(backstay_layout* layout);
/* Slices are numbered in the order of these calls. `data` arguments below have, for each, the
   address of its elements, packed. A null address stands for zeros, or for bytes not wanted. */
int backstay_layout_add(backstay_layout* layout, const backstay_slice* slice);
/* Names a tensor that only other ranks hold. Once any is named, a checkpoint is refused if it has a
   tensor that the layout neither holds nor names. */
int backstay_layout_mention(backstay_layout* layout, const char* name);
int64_t backstay_layout_slices(const backstay_layout* layout);
/* The slice's pointers are valid until the layout changes. */
void backstay_layout_get(const backstay_layout* layout, int64_t index, backstay_slice* slice);
/* Where a slice lies in a slot, and how long a slot is. In bytes. */
int64_t backstay_layout_offset(const backstay_layout* layout, int64_t index);
int64_t backstay_layout_bytes(const backstay_layout* layout);
/* How many threads copy; by default, 1. */
void backstay_layout_set_threads(backstay_layout* layout, int32_t threads);

/* ---- Jobs. One thread drives a job. After a fault elsewhere its calls don't return: the process
   is replaced. ---- */

typedef struct backstay_job backstay_job;

/* Connects to the agent of `backstay run`. Without one, it starts an agent of its own for this
   rank, with `command` (the program and its arguments, null-terminated) as the job's default name
   and recipe, and with the job flags in BACKSTAY_FLAGS. `launch` is the same on all ranks, and new
   at each start; it may be null if `ranks` is 1. */
int backstay_job_open(int64_t rank, int64_t ranks, const char* launch, const char* const* command,
                      backstay_job** job);
/* Declares the state, and waits for the other ranks. `step` is the number of steps that are done.
   `slot` gets their verified state, readable until the first snapshot, or null for a new job.
   `layout` must outlive the job. */
int backstay_job_join(backstay_job* job, const backstay_layout* layout, int64_t* step,
                      const void** slot);
/* Copies from that slot. */
int backstay_job_restore(backstay_job* job, void* const* data);
/* Ends a step, and takes a snapshot if one is due. All ranks must agree on `last`, which forces one
   and returns once it is in the persistent tier. `loss` is NaN if unknown. */
int backstay_job_step(backstay_job* job, const void* const* data, double loss, int32_t last);
/* Brackets work within a step that has a timeout of its own. A null name ends it. */
int backstay_job_phase(backstay_job* job, const char* name);
/* Ends the whole job with status 2 if `bad_input`, and otherwise says why this process will exit.
 */
int backstay_job_fail(backstay_job* job, const char* message, int32_t bad_input);
/* Asks the whole job to save a step and stop, as SIGTERM does. A signal handler may call it. */
void backstay_job_stop(backstay_job* job);
/* Says that all is well, and frees the job. */
void backstay_job_close(backstay_job* job);

/* The parts of backstay_job_step(), for state that takes work to find, or lies on a device. */

int32_t backstay_job_due(backstay_job* job, int64_t step);
/* Opens a snapshot, and gives its slot. It stays mapped, so it may be pinned. */
int backstay_job_acquire(backstay_job* job, int64_t step, int32_t last, void** slot);
/* Copies, checksums and publishes. If `data` is null, the slot has been filled already, and any
   thread may call this. `seconds_lost` is what the snapshot cost training outside of this call. */
int backstay_job_publish(backstay_job* job, const void* const* data, double seconds_lost);
/* `corruption` gets 1 if `nan` has been injected, 2 for `bit_flip`, and otherwise 0. */
int backstay_job_end_step(backstay_job* job, int64_t step, double loss, int32_t* corruption);
/* Waits until `step`, which is published or was restored, is in the persistent tier. */
int backstay_job_finish(backstay_job* job, int64_t step);
/* Ends the generation because replicas differ. `culprit` is -1 if unknown. */
int backstay_job_reject(backstay_job* job, int64_t step, int64_t culprit, const char* reason);

/* For hang reports. */

/* How many collectives the rank has begun in its present step. Any thread may call it. */
void backstay_job_count_collectives(backstay_job* job, int64_t count);
/* A stuck rank's driving thread is sent `signal`, whose handler writes a stack to `file`. */
void backstay_job_trace_with(backstay_job* job, int32_t signal, int32_t file);

/* ---- Saving and loading with no job. A scribe is a process that does the I/O. Its calls may come
   from any thread, and take turns. `path` is a folder or an s3:// URL. ---- */

typedef struct backstay_scribe backstay_scribe;
/* Memory for one rank's piece. */
typedef struct backstay_draft backstay_draft;

int backstay_scribe_open(backstay_scribe** scribe);
void backstay_scribe_close(backstay_scribe* scribe);

/* `layout` must outlive the draft, which may be filled and written again and again. */
int backstay_draft_new(const backstay_layout* layout, backstay_draft** draft);
int backstay_draft_fill(backstay_draft* draft, const void* const* data);
void backstay_draft_free(backstay_draft* draft);

/* A save: one rank begins it and tells the others its number, each writes its piece, and then one
   commits. Pieces count from 0. The commit removes the save that `path` had before. */
int backstay_save_begin(backstay_scribe* scribe, const char* path, int64_t* save);
int backstay_save_write(backstay_scribe* scribe, const char* path, int64_t save, int64_t piece,
                        int64_t pieces, backstay_draft* draft);
int backstay_save_commit(backstay_scribe* scribe, const char* path, int64_t save, int64_t pieces);

/* Opens the checkpoint of `step` or, given -1, the newest, and says which that is. `tensors`, which
   the caller frees, gets a whole slice for each of its tensors. */
int backstay_load_open(backstay_scribe* scribe, const char* path, int64_t* step,
                       backstay_layout** tensors);
/* Reads any slices of the open checkpoint, verified, whatever layout saved it. */
int backstay_load_read(backstay_scribe* scribe, const backstay_layout* layout, void* const* data);
/* Lets it be pruned again. */
int backstay_load_close(backstay_scribe* scribe);

#ifdef __cplusplus
}
#endif

#endif
