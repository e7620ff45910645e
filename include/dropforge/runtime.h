/* Dropforge's runtime: loads compiled modules and runs them.
 *
 * A module is immutable, and any number of threads may share it. A session owns threads and
 * memory, and serves one caller at a time. No function prints or exits. Loading a module runs
 * native code, so load only modules that you trust. */

#ifndef DROPFORGE_RUNTIME_H
#define DROPFORGE_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DF_API __attribute__((visibility("default")))

typedef enum DfStatus {
  DF_OK = 0,
  DF_INVALID_MODULE = 1,   /* Missing, damaged, too new or for another CPU. */
  DF_INVALID_ARGUMENT = 2, /* Such as an input of the wrong name, type or shape. */
  DF_RUN_FAILED = 3,       /* Such as an index out of range. The session stays usable. */
  DF_OUT_OF_RESOURCES = 4  /* Memory or threads. */
} DfStatus;

/* A call that fails explains why here, unless it is given NULL. */
typedef struct DfError {
  char message[1024];
} DfError;

/* The numbers are ONNX's. A boolean is one byte. */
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
  DF_BFLOAT16 = 16
} DfElementType;

/* NumPy's name, such as "float32", and the size in bytes. NULL and 0 for an unknown type. */
DF_API const char *df_element_name(DfElementType type);
DF_API size_t df_element_size(DfElementType type);

/* A dense, row-major array. It owns nothing. */
typedef struct DfTensor {
  const char *name;
  DfElementType type;
  size_t rank;
  const int64_t *shape;
  const void *data; /* Aligned for the type. */
} DfTensor;

/* ---- Modules. What these return lives as long as the module. -------------------------------- */

typedef struct DfModule DfModule;

typedef struct DfTensorSpec {
  const char *name;
  DfElementType type;
  size_t rank;
  const int64_t *shape;         /* -1 where the size is symbolic. */
  const char *const *dim_names; /* Each size as text, such as "batch" or "384". */
  int is_optional;
} DfTensorSpec;

typedef struct DfModuleInfo {
  const char *compiler_version;
  const char *mode, *target, *cpu;
  const char *cpu_features; /* Separated by spaces. */
  int format_major, format_minor;
  int64_t weight_bytes;
  size_t input_count, output_count, kernel_count, resource_count;
  const char *const *resources;
} DfModuleInfo;

DF_API DfStatus df_module_load(const char *path, DfModule **module, DfError *error);
/* The module's sessions keep it loaded. */
DF_API void df_module_release(DfModule *module);
DF_API const DfModuleInfo *df_module_info(const DfModule *module);
/* NULL past the last one. */
DF_API const DfTensorSpec *df_module_input(const DfModule *module, size_t index);
DF_API const DfTensorSpec *df_module_output(const DfModule *module, size_t index);

/* ---- Sessions ------------------------------------------------------------------------------- */

typedef struct DfSession DfSession;

/* With 0 threads, it uses the cores that the process may use. */
DF_API DfStatus df_session_create(const DfModule *module, int threads, DfSession **session,
                                  DfError *error);
DF_API void df_session_release(DfSession *session);
DF_API int df_session_threads(const DfSession *session);

/* Random numbers depend on the seed, the stream and the number of runs that have succeeded since
 * this call, and not on the number of threads. Give each of several workers its own stream.
 * Without this call the stream is 0, and the seed comes from the operating system. */
DF_API void df_session_set_seed(DfSession *session, uint64_t seed, uint32_t stream);
DF_API uint64_t df_session_seed(const DfSession *session);

/* Inputs are matched by name. They are neither copied nor changed. */
DF_API DfStatus df_session_run(DfSession *session, const DfTensor *inputs, size_t input_count,
                               DfError *error);
/* An output of the last run, or NULL. It lives until the next run ends, so it can be an input. */
DF_API const DfTensor *df_session_output(const DfSession *session, size_t index);

/* Takes over an output's data, which then lives until it is released, from any thread. The session
 * reuses released memory for later outputs. NULL if there is no such output, or it was taken. */
typedef struct DfBuffer DfBuffer;
DF_API DfBuffer *df_session_take_output(DfSession *session, size_t index);
DF_API void df_buffer_release(DfBuffer *buffer);

typedef struct DfKernelProfile {
  const char *kernel;
  const char *nodes; /* The ONNX nodes that it computes. */
  double seconds;    /* Summed over the runs since profiling started. */
} DfKernelProfile;

/* Starting clears the times. */
DF_API void df_session_set_profiling(DfSession *session, int enabled);
/* Kernels are numbered in the order in which they run. NULL past the last one. */
DF_API const DfKernelProfile *df_session_profile(const DfSession *session, size_t index);

#ifdef __cplusplus
}
#endif

#endif
