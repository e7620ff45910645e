/* Dropforge's runtime: loads compiled modules, runs them and trains them.
 *
 * A module is immutable, and any number of threads may share it. A session or a trainer owns
 * threads and memory, and has one caller at a time, except that calls of df_session_serve may
 * overlap. No function prints or exits. Loading a module runs native code, so load only modules
 * that you trust. */

#ifndef DROPFORGE_RUNTIME_H
#define DROPFORGE_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DF_API __attribute__((visibility("default")))

/* The runtime's version, such as "0.1.0". */
DF_API const char *df_version(void);

typedef enum DfStatus {
  DF_OK = 0,
  DF_INVALID_MODULE = 1,   /* Missing, damaged, too new or for another CPU. */
  DF_INVALID_ARGUMENT = 2, /* Such as an input of the wrong name, type or shape. */
  DF_RUN_FAILED = 3,       /* Such as an index out of range. The session stays usable. */
  DF_OUT_OF_RESOURCES = 4, /* Memory or threads. */
  DF_NOT_FINITE = 5,       /* A loss, a gradient, a statistic or a parameter to be saved. */
  DF_FILE_FAILED = 6,    /* A checkpoint or an export cannot be read or written, or does not fit. */
  DF_DEVICE_FAILED = 7,  /* A GPU, its driver or a library is missing or too old, or has failed. */
  DF_RANKS_DISAGREE = 8, /* On the module, a hyperparameter or what to do next, or one has left. */
  DF_COMMUNICATION_FAILED = 9, /* MPI is missing or has failed, or a rank has not answered. */
  DF_CANCELLED = 10,           /* By the run's caller. The session stays usable. */
  DF_BUSY = 11 /* Another caller has the session, and the two calls cannot overlap. */
} DfStatus;

/* A function that fails writes the reason here, unless it is given NULL. */
typedef struct DfError {
  char message[1024];
} DfError;

/* A compiler option that the message of a failure suggests. The message spells it in words, and a
 * program with its own syntax for options may replace those. */
typedef struct DfFixIt {
  const char *option;    /* As Python's compile() names it, such as "gpu_arch". */
  const char *value;     /* Empty if the value is left to the user. */
  size_t offset, length; /* Where the message spells the option and its value. */
} DfFixIt;

/* The fix-it of the last call that failed on this thread, or NULL if that had none. */
DF_API const DfFixIt *df_last_fix_it(void);

/* Returns DF_OK if a GPU, its driver and its libraries can run modules for cuda. To find out, it
 * loads the driver and the libraries. */
DF_API DfStatus df_gpu_check(DfError *error);

/* The numbers are ONNX's. A boolean takes one byte. An element of under 8 bits takes one byte too,
 * and is in its low bits. */
typedef enum DfElementType {
  DF_FLOAT32 = 1,
  DF_UINT8 = 2,
  DF_INT8 = 3,
  DF_UINT16 = 4,
  DF_INT16 = 5,
  DF_INT32 = 6,
  DF_INT64 = 7,
  DF_BOOL = 9,
  DF_FLOAT16 = 10,
  DF_FLOAT64 = 11,
  DF_UINT32 = 12,
  DF_UINT64 = 13,
  DF_BFLOAT16 = 16,
  DF_FLOAT8_E4M3FN = 17,
  DF_FLOAT8_E4M3FNUZ = 18,
  DF_FLOAT8_E5M2 = 19,
  DF_FLOAT8_E5M2FNUZ = 20,
  DF_UINT4 = 21,
  DF_INT4 = 22,
  DF_FLOAT4_E2M1FN = 23,
  DF_FLOAT8_E8M0FNU = 24,
  DF_UINT2 = 25,
  DF_INT2 = 26
} DfElementType;

/* NumPy's name for the type, such as "float32", or NULL for an unknown type. */
DF_API const char *df_element_name(DfElementType type);
/* The size of an element in bytes, or 0 for an unknown type. */
DF_API size_t df_element_size(DfElementType type);

/* A dense, row-major array. It owns nothing. */
typedef struct DfTensor {
  const char *name;
  DfElementType type;
  size_t rank;
  const int64_t *shape;
  const void *data; /* Aligned for the type. */
} DfTensor;

/* The size of the tensor's data in bytes. */
DF_API size_t df_tensor_size(const DfTensor *tensor);

/* ---- Bindings ---------------------------------------------------------------------------------
 * A binding says where a run's tensors are. The functions whose names end in `_bound` take one. */

typedef enum DfMemory {
  DF_HOST_MEMORY = 0,
  DF_GPU_MEMORY = 1 /* Of the session's GPU, in its primary context. Managed memory counts too. */
} DfMemory;

/* A tensor in the caller's memory. The kernels use it in place if it is dense and in their own
 * memory, where a GPU also needs it to start on a multiple of 16 bytes. Any other is copied. */
typedef struct DfTensorView {
  DfTensor tensor;
  DfMemory memory;
  const int64_t *strides; /* For each axis, in elements. NULL if it is dense and row-major. */
} DfTensorView;

typedef struct DfBinding {
  const DfTensorView *inputs;
  size_t input_count;
  /* The caller's buffers for some of a session's outputs, by name. Each has its output's type and
   * shape, so an output whose shape depends on the inputs' values can have none. They may overlap
   * inputs, but not each other. A run that fails leaves their contents undefined. */
  const DfTensorView *outputs;
  size_t output_count;
  DfMemory output_memory; /* Where the session puts its other outputs. */
  /* A cudaStream_t or CUstream, of which NULL is the default stream. If any tensor is in the GPU's
   * memory, the run is ordered as a kernel in this stream would be: after the work that is queued
   * there, and before the work that follows. The stream must not be capturing a graph. */
  void *cuda_stream;
} DfBinding;

/* For a caller that has no CUDA library of its own, these manage memory on the first visible GPU.
 * A copy follows the work in the default stream, and is done when it returns. */
DF_API DfStatus df_gpu_allocate(size_t size, void **data, DfError *error);
DF_API void df_gpu_free(void *data);
DF_API DfStatus df_gpu_copy(void *to, DfMemory to_memory, const void *from, DfMemory from_memory,
                            size_t size, DfError *error);
/* Waits for the work in all of that GPU's streams. */
DF_API DfStatus df_gpu_wait(DfError *error);

/* ---- Modules ----------------------------------------------------------------------------------
 * The descriptions that these functions return live as long as the module. */

typedef struct DfModule DfModule;

typedef struct DfTensorSpec {
  const char *name;
  DfElementType type;
  size_t rank;
  const int64_t *shape;         /* -1 where the size is symbolic. */
  const char *const *dim_names; /* Each size as text, such as "batch" or "384". */
  int is_optional;              /* Whether the input has a default value. */
} DfTensorSpec;

typedef struct DfModuleInfo {
  const char *compiler_version;
  const char *mode, *target, *cpu;
  const char *cpu_features; /* Separated by spaces. */
  int format_major, format_minor;
  int64_t weight_bytes;
  size_t input_count, output_count, kernel_count, resource_count;
  /* What a session provides beyond memory and threads, such as a random generator. */
  const char *const *resources;
  const char *loss, *optimizer; /* NULL unless the module trains. */
  const char *gpu_architecture; /* Such as "sm_90". Empty for a CPU. */
  /* How the loss combines the examples: "mean", "sum", or "unknown" if the losses of a batch's
   * parts may not add up to that of the whole. NULL unless the module trains. */
  const char *loss_reduction;
  /* The CPUs that the module has code for. `cpu` is the one that was chosen for this machine, and
   * the other fields describe its code. */
  size_t cpu_count;
  const char *const *cpus;
  int64_t repacked_bytes; /* The memory of the weights that were repacked for `cpu` on loading. */
} DfModuleInfo;

/* A tensor that training changes, with its name and its layout in the ONNX file. */
typedef struct DfVariableSpec {
  DfTensor tensor;  /* It has no data. */
  int is_parameter; /* If 0, it is a running statistic. */
} DfVariableSpec;

/* A tensor that a session keeps from one run to the next. It is no input or output of a run. */
typedef struct DfStateSpec {
  DfTensorSpec tensor; /* With the name and the layout of the ONNX file's input. */
  const char *output;  /* The ONNX file's output that gives its next value. */
  int growing_axis;    /* -1 if it has a fixed size. */
} DfStateSpec;

/* One of the ONNX file's metadata_props, or a field of it such as "onnx.producer_name". */
typedef struct DfMetadata {
  const char *key, *value;
} DfMetadata;

/* Loads a module from a file. The file stays mapped, as a shared library does: replace it by
 * renaming another over it, and never by writing to it. */
DF_API DfStatus df_module_load(const char *path, DfModule **module, DfError *error);
/* Loads a module from its bytes, which it copies. */
DF_API DfStatus df_module_load_memory(const void *data, size_t size, DfModule **module,
                                      DfError *error);
/* Loads a model that is linked into the program. The header that comes with the object file
 * declares the DfLinkedModule, and a function that calls this one. */
typedef struct DfLinkedModule DfLinkedModule;
DF_API DfStatus df_module_load_linked(const DfLinkedModule *linked, DfModule **module,
                                      DfError *error);
/* The module stays loaded until its sessions and trainers are released too. */
DF_API void df_module_release(DfModule *module);
DF_API const DfModuleInfo *df_module_info(const DfModule *module);
/* This and the other functions that take an index return NULL past the last item. */
DF_API const DfTensorSpec *df_module_input(const DfModule *module, size_t index);
DF_API const DfTensorSpec *df_module_output(const DfModule *module, size_t index);
/* The inputs of a training step: the model's inputs, and `labels` for a built-in loss. */
DF_API const DfTensorSpec *df_module_batch_input(const DfModule *module, size_t index);
DF_API const DfStateSpec *df_module_state(const DfModule *module, size_t index);
DF_API const DfVariableSpec *df_module_variable(const DfModule *module, size_t index);
DF_API const DfMetadata *df_module_metadata(const DfModule *module, size_t index);

/* ---- Sessions ------------------------------------------------------------------------------- */

typedef struct DfSession DfSession;

/* With 0 threads, the session uses all cores that the process may use. A module that was compiled
 * with a loss is refused, since it holds only the weights from before training. */
DF_API DfStatus df_session_create(const DfModule *module, int threads, DfSession **session,
                                  DfError *error);
/* For a module with a loss: evaluates the model with the weights of the checkpoint at `path`. */
DF_API DfStatus df_session_create_from_checkpoint(const DfModule *module, int threads,
                                                  const char *path, DfSession **session,
                                                  DfError *error);
/* For any module: evaluates the model with the weights that it was compiled with. */
DF_API DfStatus df_session_create_untrained(const DfModule *module, int threads,
                                            DfSession **session, DfError *error);
DF_API void df_session_release(DfSession *session);
DF_API int df_session_threads(const DfSession *session);

/* Calls `work(data)` at least once, on up to `threads` threads, and returns once all those calls
 * have. The first call leads the run. OpenMP's GOMP_parallel is such a function. `flags` is 0. */
typedef void (*DfParallel)(void (*work)(void *data), void *data, unsigned threads, unsigned flags);
/* Ends a CPU session's own threads. Each later run borrows up to `threads` of the program's
 * through one call of `parallel`, so that two pools do not spin against each other. */
DF_API DfStatus df_session_borrow_threads(DfSession *session, DfParallel parallel, int threads,
                                          DfError *error);

/* Random numbers depend on the seed, the stream and the number of runs that have succeeded since
 * this call, and not on the number of threads. Give each of several workers its own stream.
 * Without this call the stream is 0, and the seed comes from the operating system. */
DF_API void df_session_set_seed(DfSession *session, uint64_t seed, uint32_t stream);
DF_API uint64_t df_session_seed(const DfSession *session);

/* Runs the model. Inputs are matched by name, and are not changed. On a CPU they are not copied. */
DF_API DfStatus df_session_run(DfSession *session, const DfTensor *inputs, size_t input_count,
                               DfError *error);
/* Runs the model on tensors that may be strided, or on a GPU. It may return before the GPU is done,
 * but only if no output is on the host and no kernel checks its elements, as one that reads indices
 * does. So a run always reports its own errors, unless the GPU itself fails later: the next call
 * that uses the GPU reports that. Inputs on the host may be reused at once. */
DF_API DfStatus df_session_run_bound(DfSession *session, const DfBinding *binding, DfError *error);
/* Waits until the GPU has done all of the session's work, and that of its trainer. */
DF_API DfStatus df_session_wait(DfSession *session, DfError *error);
/* The index of the session's GPU among the visible ones, or -1 for a CPU. */
DF_API int df_session_gpu(const DfSession *session);
/* An output of the last run, or NULL. It lives until the next run ends, so it can be that run's
 * input. Its data is where the run's binding put it. */
DF_API const DfTensor *df_session_output(const DfSession *session, size_t index);

/* Takes over an output's data, which then lives until it is released, from any thread. The session
 * reuses released memory for later outputs. NULL if there is no such output, if it was taken, or if
 * it is in the caller's own buffer. */
typedef struct DfBuffer DfBuffer;
DF_API DfBuffer *df_session_take_output(DfSession *session, size_t index);
/* The output that the buffer holds. It lives as long as the buffer. */
DF_API const DfTensor *df_buffer_tensor(const DfBuffer *buffer);
/* Work on a buffer of the GPU may still be queued, if it is in the stream of the buffer's run or in
 * one that was given to df_buffer_use_in_stream. */
DF_API void df_buffer_release(DfBuffer *buffer);
/* Makes later work in another stream wait for the buffer's run. The session then frees the memory
 * once it is released, and does not reuse it. Does nothing for a buffer on the host. */
DF_API DfStatus df_buffer_use_in_stream(DfBuffer *buffer, void *cuda_stream, DfError *error);
/* Waits for the buffer's run, and copies the buffer to the `size` bytes at `data`, on the host. */
DF_API DfStatus df_buffer_read(const DfBuffer *buffer, void *data, size_t size, DfError *error);

/* A run for df_session_serve. The callbacks may be NULL. They are called during the run, one at a
 * time, on the calling thread or on the borrowed one that leads the run. */
typedef struct DfRequest {
  DfBinding binding;
  /* Returns the caller's memory, on the host, for an output that has no buffer in the binding. It
   * is called once for each, when its shape is known, even if that depends on the inputs' values.
   * NULL fails the run, unless the output is empty. */
  void *(*allocate_output)(void *context, size_t index, const DfTensor *output);
  /* Is polled while the run waits or computes. Anything but 0 ends the run with DF_CANCELLED. */
  int (*is_cancelled)(void *context);
  void *context;
} DfRequest;

/* Runs the model, as df_session_run_bound does. Any number of threads may call this at once, and
 * share the session's weights and threads. A session with state refuses a second caller.
 *
 * `outputs` is NULL, or has room for each of the module's outputs. It gets their buffers, which the
 * caller must release. An item is NULL if the output is in the caller's memory, or the run fails.
 */
DF_API DfStatus df_session_serve(DfSession *session, const DfRequest *request, DfBuffer **outputs,
                                 DfError *error);

/* On a GPU, a run whose sizes and addresses repeat is captured as a CUDA graph, and then replayed.
 * That is on by default, and changes no result. A trainer follows df_trainer_session's setting. */
DF_API void df_session_set_cuda_graphs(DfSession *session, int enabled);

/* Totals since the session was made. Each part of a training step counts as a run. */
typedef struct DfGraphCounts {
  uint64_t captures;
  uint64_t replays;
  uint64_t failed_captures; /* Those runs launch their kernels one by one instead. */
} DfGraphCounts;

DF_API const DfGraphCounts *df_session_graph_counts(const DfSession *session);

/* A run that succeeds advances the session's state. A run that fails changes none of it, and nor
 * does one of the functions below. They take and give ONNX's layouts.
 *
 * After a reset, as in a new session, a growing axis is empty and a state of fixed size is zeros.
 * Any other symbolic axis, such as the batch, takes its size from the next run's inputs. */
DF_API void df_session_reset(DfSession *session);
/* Cuts each growing axis back to `length`, and leaves a state of fixed size as it is. */
DF_API DfStatus df_session_rewind(DfSession *session, int64_t length, DfError *error);
/* The name, the type and the current shape of a state, with no data. NULL past the last state. It
 * lives as long as the session, and follows the state as that changes. */
DF_API const DfTensor *df_session_state(const DfSession *session, size_t index);
/* Copies a state to the `size` bytes at `data`. */
DF_API DfStatus df_session_get_state(const DfSession *session, const char *name, void *data,
                                     size_t size, DfError *error);
/* Replaces the state with copies of `values`, which must name each of its tensors. */
DF_API DfStatus df_session_set_state(DfSession *session, const DfTensor *values, size_t count,
                                     DfError *error);

typedef struct DfKernelProfile {
  const char *kernel;
  const char *nodes; /* The ONNX nodes that it computes. */
  /* The three numbers are totals since profiling started. A library call has only a time. */
  double seconds;
  double bytes;      /* Of its operands and results. */
  double operations; /* The multiplications and additions of a matmul or a convolution. */
} DfKernelProfile;

typedef struct DfKernelEvent {
  size_t kernel; /* An index for df_session_profile. */
  double start;  /* In seconds since profiling started. */
  double seconds;
} DfKernelEvent;

/* Enabling profiling clears what has been recorded. */
DF_API void df_session_set_profiling(DfSession *session, int enabled);
/* All kernels of the module, in the order in which each entry point runs them. NULL past the last
 * one. */
DF_API const DfKernelProfile *df_session_profile(const DfSession *session, size_t index);
/* The first 100,000 launches since profiling started. NULL past the last one. */
DF_API const DfKernelEvent *df_session_event(const DfSession *session, size_t index);

/* ---- Trainers ---------------------------------------------------------------------------------
 * An inference-only build of the runtime leaves these functions out. One that fails changes
 * nothing, unless its comment says otherwise. */

typedef struct DfTrainer DfTrainer;

/* Makes a trainer for a module that was compiled with a loss. It starts from the module's weights,
 * with the default hyperparameters of torch.optim. */
DF_API DfStatus df_trainer_create(const DfModule *module, int threads, DfTrainer **trainer,
                                  DfError *error);
DF_API void df_trainer_release(DfTrainer *trainer);

/* Works as df_session_set_seed does. Each backward pass that succeeds counts as a run. */
DF_API void df_trainer_set_seed(DfTrainer *trainer, uint64_t seed, uint32_t stream);
DF_API uint64_t df_trainer_seed(const DfTrainer *trainer);

/* All optimizers have "lr", the learning rate, "weight_decay" and "max_grad_norm", which is
 * infinite by default. SGD also has "momentum" and "nesterov", which is 0 or 1. Adam and AdamW also
 * have "beta1", "beta2" and "eps". A module whose gradients pass through float16 also has
 * "loss_scale", which the trainer adapts, and "loss_scale_interval". */
DF_API DfStatus df_trainer_set_hyperparameter(DfTrainer *trainer, const char *name, double value,
                                              DfError *error);
DF_API DfStatus df_trainer_hyperparameter(const DfTrainer *trainer, const char *name, double *value,
                                          DfError *error);

typedef struct DfHyperparameter {
  const char *name;
  double value;
} DfHyperparameter;

/* The parameters whose names match one of the glob `patterns`. They have the trainer's value for
 * each hyperparameter that the group does not list. A group cannot list "max_grad_norm". */
typedef struct DfParameterGroup {
  const char *const *patterns;
  size_t pattern_count;
  const DfHyperparameter *hyperparameters;
  size_t hyperparameter_count;
} DfParameterGroup;

/* Replaces the trainer's groups with copies of these. A parameter belongs to the first that matches
 * it. Fails for a pattern that matches no parameter. The optimizer's state is kept. */
DF_API DfStatus df_trainer_set_groups(DfTrainer *trainer, const DfParameterGroup *groups,
                                      size_t count, DfError *error);
DF_API DfStatus df_trainer_set_group_hyperparameter(DfTrainer *trainer, size_t group,
                                                    const char *name, double value, DfError *error);
/* NULL past the last one. It lives until the groups are replaced, or a checkpoint is loaded. */
DF_API const DfParameterGroup *df_trainer_group(const DfTrainer *trainer, size_t index);

/* Runs the forward pass, the backward pass and the update. `loss` may be NULL. Fails if the loss or
 * a gradient is not finite. Once the trainer has taken a step with its largest shapes, a step
 * allocates nothing. */
DF_API DfStatus df_trainer_step(DfTrainer *trainer, const DfTensor *batch, size_t count,
                                double *loss, DfError *error);
/* Gradient accumulation: adds `scale` times the batch's gradients to those so far, and updates the
 * running statistics. A micro-batch whose labels are all ignored changes nothing, and has a loss of
 * 0. */
DF_API DfStatus df_trainer_backward(DfTrainer *trainer, const DfTensor *batch, size_t count,
                                    double scale, double *loss, DfError *error);
/* Updates the parameters from the accumulated gradients, if there are any, and clears those. It
 * also clears them when it fails because clipping finds that their norm is not finite. */
DF_API DfStatus df_trainer_apply(DfTrainer *trainer, DfError *error);
/* How many updates there have been, those of a loaded checkpoint included. */
DF_API uint64_t df_trainer_step_count(const DfTrainer *trainer);

/* Counts the terms that the batch's loss would be the mean of, without running the model. That
 * count is the batch's weight as a micro-batch of a larger one. */
DF_API DfStatus df_trainer_count_terms(DfTrainer *trainer, const DfTensor *batch, size_t count,
                                       double *terms, DfError *error);

/* A session that evaluates the model with dropout off, running statistics and the current weights.
 * Running it changes nothing in the training. The trainer owns it, and its profile includes the
 * training steps. */
DF_API DfSession *df_trainer_session(DfTrainer *trainer);

typedef struct DfMetrics {
  double loss;
  double count;   /* How many terms the loss is the mean of, or the sum of their class weights. */
  double correct; /* For cross-entropy, how many labels have the highest logit. */
} DfMetrics;

/* Evaluates the model on a batch, as df_trainer_session does, and then computes the loss. */
DF_API DfStatus df_trainer_measure(DfTrainer *trainer, const DfTensor *batch, size_t count,
                                   DfMetrics *metrics, DfError *error);
/* For cross-entropy, how many labels of the last measured batch were not ignored. The accuracy is
 * `correct` over this number, which equals `count` unless there are class weights. */
DF_API uint64_t df_trainer_measured_labels(const DfTrainer *trainer);

/* As the functions without `_bound`, for a batch that may be strided, or on the GPU. The binding's
 * outputs are not used. Each has read all of the batch when it returns. An update may still be
 * queued then, and all later calls see its result. */
DF_API DfStatus df_trainer_step_bound(DfTrainer *trainer, const DfBinding *batch, double *loss,
                                      DfError *error);
DF_API DfStatus df_trainer_backward_bound(DfTrainer *trainer, const DfBinding *batch, double scale,
                                          double *loss, DfError *error);
DF_API DfStatus df_trainer_count_terms_bound(DfTrainer *trainer, const DfBinding *batch,
                                             double *terms, DfError *error);
DF_API DfStatus df_trainer_measure_bound(DfTrainer *trainer, const DfBinding *batch,
                                         DfMetrics *metrics, DfError *error);

/* Copies a variable to the `size` bytes at `data`. */
DF_API DfStatus df_trainer_read_variable(const DfTrainer *trainer, const char *name, void *data,
                                         size_t size, DfError *error);
/* Copies a parameter's accumulated gradient, or zeros if it has none, to the `size` bytes at
 * `data`. */
DF_API DfStatus df_trainer_read_gradient(const DfTrainer *trainer, const char *name, void *data,
                                         size_t size, DfError *error);
/* Sets the variables that `values` name. */
DF_API DfStatus df_trainer_write_variables(DfTrainer *trainer, const DfTensor *values, size_t count,
                                           DfError *error);

/* A checkpoint holds all that the next step depends on, except for the random stream: the
 * variables, the optimizer's state, the hyperparameters and groups, accumulated gradients, the seed
 * and the notes. It is written atomically. */
DF_API DfStatus df_trainer_save(const DfTrainer *trainer, const char *path, DfError *error);
DF_API DfStatus df_trainer_load(DfTrainer *trainer, const char *path, DfError *error);
/* A note is the caller's own text, such as its position in the data, which checkpoints keep. */
DF_API DfStatus df_trainer_set_note(DfTrainer *trainer, const char *key, const char *text,
                                    DfError *error);
/* NULL if there is no such note. The text lives until the note is set again, or a checkpoint is
 * loaded. */
DF_API const char *df_trainer_note(const DfTrainer *trainer, const char *key);

/* Writes the model for inference, with the current weights. Past 2 GiB, those go to a file of
 * external data beside it. */
DF_API DfStatus df_trainer_export_onnx(const DfTrainer *trainer, const char *path, DfError *error);
/* Writes the low-rank adapters, and the modules that are trained whole, as PEFT loads them. */
DF_API DfStatus df_trainer_save_adapter(const DfTrainer *trainer, const char *folder,
                                        DfError *error);
/* Not every module supports the two above. These fail as they would, before any training. */
DF_API DfStatus df_trainer_can_export_onnx(const DfTrainer *trainer, DfError *error);
DF_API DfStatus df_trainer_can_save_adapter(const DfTrainer *trainer, DfError *error);

/* ---- Data-parallel training -------------------------------------------------------------------
 * An inference-only build leaves these functions out too.
 *
 * A collective function must be called by all ranks, in the same order. If it fails on one, it
 * fails on all, with the same status and message, and the ranks can go on. The exception is
 * DF_COMMUNICATION_FAILED, after which the program should exit. MPI_Finalize then aborts the job,
 * since it could never return. */

typedef struct DfCommunicator DfCommunicator;

/* In seconds. */
#define DF_DEFAULT_TIMEOUT 600

/* How many ranks a launcher such as mpirun says it has started, or else 1. MPI is not loaded. */
DF_API int df_launcher_ranks(void);

/* Collective. `mpi_communicator` is the address of an MPI_Comm of Open MPI. With NULL, the
 * communicator has all ranks of the launcher, and MPI is initialised if need be. With NULL and no
 * launcher, it has this process alone, and MPI is not loaded. A rank waits for the others for up to
 * `timeout` seconds, or DF_DEFAULT_TIMEOUT if that is 0. A communicator and its trainers serve one
 * caller at a time. */
DF_API DfStatus df_communicator_create(const void *mpi_communicator, double timeout,
                                       DfCommunicator **communicator, DfError *error);
/* Leaves the communicator, unless this rank already has, and waits without a timeout for the other
 * ranks to notice. Each rank must call this before it exits or finalises MPI. */
DF_API void df_communicator_release(DfCommunicator *communicator);
/* Sets the timeout of this rank's later calls. */
DF_API DfStatus df_communicator_set_timeout(DfCommunicator *communicator, double timeout,
                                            DfError *error);
DF_API int df_communicator_rank(const DfCommunicator *communicator);
DF_API int df_communicator_size(const DfCommunicator *communicator);
/* Gives the range of `count` examples that is this rank's. The ranges differ in size by one at
 * most. */
DF_API void df_communicator_share(const DfCommunicator *communicator, size_t count, size_t *first,
                                  size_t *end);

/* Collective. Fails unless all ranks give the same text, and quotes the first line that differs.
 * Each line should complete a sentence about a rank, as "has 60000 examples" does. */
DF_API DfStatus df_communicator_agree(DfCommunicator *communicator, const char *claims,
                                      DfError *error);
/* Collective. An allreduce: replaces each value by its sum over the ranks. */
DF_API DfStatus df_communicator_sum(DfCommunicator *communicator, double *values, size_t count,
                                    DfError *error);
/* Call this in place of a collective function that this rank cannot call. The other ranks' call
 * then fails with `reason`, and all can go on. This function succeeds once they know. */
DF_API DfStatus df_communicator_refuse(DfCommunicator *communicator, const char *reason,
                                       DfError *error);
/* Ends this rank's use of the communicator, at any point. With a `reason`, the other ranks' next
 * collective call fails with that, and this function succeeds once they know. With NULL, it fails
 * unless all ranks leave in the same way. */
DF_API DfStatus df_communicator_leave(DfCommunicator *communicator, const char *reason,
                                      DfError *error);

/* Collective. Makes one trainer on each rank, all of the same module and with rank 0's seed, which
 * then stay identical. With 0 threads, ranks that may use the same cores divide them. The n-th rank
 * of a machine takes its n-th GPU, and each rank adds its number to the random stream. Several
 * ranks refuse a module whose loss_reduction is "unknown".
 *
 * Such a trainer's step, backward and measure are collective. Each takes this rank's part of a
 * batch, which may be no tensors at all, and gives the result for the whole batch. Its apply and
 * write_variables are collective too, and so is load, for which only rank 0 needs the file. All
 * other functions are local: set hyperparameters and seeds on all ranks alike, and save or export
 * on one. */
DF_API DfStatus df_trainer_join(const DfModule *module, int threads, DfCommunicator *communicator,
                                DfTrainer **trainer, DfError *error);

/* What a rank has communicated, in total over its trainer's backward passes. */
typedef struct DfTraffic {
  uint64_t passes;
  uint64_t bytes; /* What this rank has put into allreduces of gradients and statistics. */
  uint64_t overlapped_bytes; /* The bytes whose allreduce began before the pass had ended. */
  uint64_t buckets;
  double seconds_waiting; /* For allreduces and for slower ranks, once the pass had ended. */
} DfTraffic;

DF_API const DfTraffic *df_trainer_traffic(const DfTrainer *trainer);

#ifdef __cplusplus
}
#endif

#endif
