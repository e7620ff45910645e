/* The contract between a compiled module and the runtime. Plain C, with no dependencies.
 *
 * A runtime loads every module with its own major version and a minor version up to its own. A
 * minor version may only append: fields to the end of a struct, and values to an enum. That is why
 * lists hold pointers and not structs. All targets are 64-bit and little-endian.
 *
 * Programs that run modules need runtime.h, and not this file. */

#ifndef DROPFORGE_ABI_H
#define DROPFORGE_ABI_H

#include <stdint.h>

#define DF_ABI_MAJOR 1
#define DF_ABI_MINOR 1
#define DF_MAGIC UINT64_C(0x4f46504f52440a89) /* "\x89\nDROPFO" */

/* ---- The file ---------------------------------------------------------------------------------
 * Loading a shared object already runs code, so what decides whether that is safe sits in an ELF
 * note, which the runtime reads first. */

#define DF_NOTE_NAME "Dropforge"
#define DF_NOTE_TYPE 1

/* The features beyond the baseline that x86-64 code may use, by LLVM's names. Bit i of
 * DfNote.cpu_features stands for the i-th. AArch64 code uses only the baseline. */
/* clang-format off */
#define DF_X86_FEATURES(X) \
  X("sse3") X("ssse3") X("sse4.1") X("sse4.2") X("popcnt") X("avx") X("avx2") X("fma") X("f16c") \
  X("bmi") X("bmi2") X("avx512f") X("avx512vl") X("avx512bw") X("avx512dq")
/* clang-format on */

typedef struct DfNote {
  uint64_t magic;
  uint32_t abi_major, abi_minor;
  uint64_t cpu_features;
  /* The file's length up to the end of its last segment. Only tools need what follows. */
  uint64_t length;
  /* XXH3-64 of the program headers, then of the bytes from the end of the note to `length`. */
  uint64_t checksum;
} DfNote;

/* ---- A run ---------------------------------------------------------------------------------- */

/* Where a task reports that one of its kernel's checks failed. */
typedef struct DfFault {
  int64_t check; /* One more than an index into DfLaunchInfo.checks, or 0. */
  int64_t value;
} DfFault;

/* One independent piece of a kernel's work. */
typedef void (*DfTask)(const int64_t *symbols, void *const *buffers, int64_t task, DfFault *fault);

/* With an op's site and an element's index, this decides every random number. */
typedef struct DfKey {
  uint64_t seed;
  uint64_t step; /* How many runs the session has completed since it was seeded. */
  uint32_t stream;
} DfKey;

/* The buffers that each variable may have, and the settings, of which each is one double. */
typedef enum DfRole {
  DF_VALUE,
  DF_PENDING, /* What one backward pass found: a parameter's gradient, or a statistic's next value.
               */
  DF_GRADIENT,
  DF_FIRST_MOMENT,
  DF_SECOND_MOMENT,
  DF_SETTING
} DfRole;

typedef struct DfCall DfCall;

/* All that a module asks of the runtime. Once one of these has failed, those that follow in the
 * same run do nothing, and give 0. */
typedef struct DfServices {
  /* Runs tasks 0 to count - 1 and waits for them. `index` is into DfDescriptor.launches.
   * `bytes` and `multiplies` are the kernel's work, for a profile.
   *
   * On a GPU it only queues them, and `task` is NULL. The kernel of that name takes the count, a
   * DfFault, each symbol and each buffer, and runs one task in each warp. */
  void (*launch)(const DfCall *call, int64_t index, DfTask task, void *const *buffers,
                 int64_t count, int64_t bytes, int64_t multiplies);
  /* Queues the library routine of that name. `values` are its parameters', one after another. */
  void (*call)(const DfCall *call, int64_t index, void *const *buffers, const int64_t *values);

  /* The rest are for sizes that are found during the run. */
  /* Waits for all that is queued, and gives an unsigned integer of up to 8 bytes. */
  int64_t (*read)(const DfCall *call, const void *data, int64_t bytes);
  /* Makes a numbered block at least that large. It may move, and keeps its first `kept` bytes. */
  void *(*reserve)(const DfCall *call, int64_t block, int64_t bytes, int64_t kept);
  void (*copy)(const DfCall *call, void *to, const void *from, int64_t bytes);
  /* Hands over an output for which `plan` gave no elements, since its shape was not known. */
  void (*deliver)(const DfCall *call, int64_t output, const void *data, const int64_t *shape);
  /* Fails the run. `guard` is into DfDescriptor.guards, and the others are its two sides. */
  void (*refuse)(const DfCall *call, int64_t guard, int64_t lhs, int64_t rhs);

  /* For debugging on a CPU: gives the bytes of the next launch's buffers, and how many of those are
   * operands, so that the runtime can put guard pages around each. */
  void (*guard)(const DfCall *call, const int64_t *sizes, int64_t operand_count);
} DfServices;

/* All that a run reads and writes. A module has no mutable globals. On a GPU the lists are on the
 * host, and the buffers, the weights and the key are on the device. */
struct DfCall {
  const DfServices *services;
  void *context;    /* The runtime's own. */
  int64_t *symbols; /* The module writes those that no input has. */
  const void *const *inputs;
  void *const *outputs;
  void *arena;
  const void *weights;
  const DfKey *key;
  /* By role, and then by index into DfTrainingInfo.variables or DfTrainingInfo.settings. */
  void *const *const *state;
};

/* ---- The descriptor ------------------------------------------------------------------------- */

typedef struct DfDimInfo {
  int64_t size;     /* -1 if it is symbolic. */
  int64_t symbol;   /* An index into DfDescriptor.symbols if it is just that symbol, else -1. */
  const char *text; /* Such as "batch*seq". */
} DfDimInfo;

typedef struct DfTensorInfo {
  const char *name;
  int64_t element_type; /* ONNX's number for it. */
  int64_t rank;
  const DfDimInfo *const *dims;
  int64_t default_offset; /* Of an optional input's or a variable's value in the weights, or -1. */
} DfTensorInfo;

typedef struct DfParameterInfo {
  const char *name;
  int64_t count; /* Of its values. A float is one, with the bits of a double. */
} DfParameterInfo;

/* What a kernel's check tests, which decides the status of a run that fails it. */
typedef enum DfCheckKind { DF_CHECK_VALID, DF_CHECK_FINITE } DfCheckKind;

typedef struct DfLaunchInfo {
  const char *kernel;
  const char *nodes; /* The ONNX nodes that it computes. */
  int64_t check_count;
  const char *const *checks; /* Messages. "{}" stands for DfFault.value, and a final "{f}" for its
                                bits as a double. */
  int64_t buffer_count;
  int64_t parameter_count; /* Only a library routine has any. */
  const DfParameterInfo *const *parameters;
  const int64_t *check_kinds; /* Since 1.1. A DfCheckKind for each check. */
} DfLaunchInfo;

typedef struct DfEntryPoint {
  const char *name;
  int64_t input_count;
  const DfTensorInfo *const *inputs;
  int64_t output_count;
  const DfTensorInfo *const *outputs;
  /* Computes the outputs' sizes, one after another, and the arena's. Returns 0, or one more than
   * the index in DfDescriptor.guards of the first that fails. The arena's is -1 if any size is
   * beyond what a machine could hold. */
  int64_t (*plan)(const int64_t *symbols, int64_t *output_dims, int64_t *arena_bytes);
  void (*run)(const DfCall *call);
} DfEntryPoint;

/* A backward pass writes DF_PENDING for all but a fixed statistic. */
typedef enum DfVariableKind {
  DF_PARAMETER,
  DF_MOVING_STATISTIC,
  DF_FIXED_STATISTIC
} DfVariableKind;

typedef struct DfVariableInfo {
  const DfTensorInfo *stored;
  /* Axis i of `stored` is axis axes[i] of the tensor that users see. */
  const int64_t *axes;
  int64_t kind;        /* A DfVariableKind. */
  int64_t onnx_offset; /* Where its bytes are inserted in the ONNX file. These ascend. */
  /* Once `backward` reaches this launch, it is done with the variable's DF_PENDING. It is
   * DfDescriptor.launch_count if only the end of the pass says so. */
  int64_t ready_at;
} DfVariableInfo;

/* A module that trains also has these entry points:
 *   backward     from a batch to its loss, and to DF_PENDING
 *   weigh        from some of a batch's inputs to the number of terms in its loss
 *   measure      from the output that the loss reads, and any labels, to a DfMetrics' fields
 *   accumulate   adds DF_PENDING to DF_GRADIENT
 *   norm         gives the length of DF_GRADIENT
 *   update       applies DF_GRADIENT. SGD also has update_without_momentum.
 *
 * Since 1.1, `backward` fails a DF_CHECK_FINITE unless the loss and all of DF_PENDING are finite,
 * and each gradient is within the setting "gradient_limit.float32" or "gradient_limit.float64".
 * After the loss it gives one number for each parameter that only a branch or a loop reads, under
 * that parameter's name: 0 if none of those ran. `update` takes such a parameter's number of steps
 * from the setting "step.NAME", and leaves it alone if that is 0. */
typedef struct DfTrainingInfo {
  const char *loss, *reduction, *optimizer;
  int64_t loss_output; /* Which of the model's outputs the loss reads. */
  int64_t variable_count;
  const DfVariableInfo *const *variables;
  int64_t setting_count;
  const char *const *settings;
  /* An ONNX file in the weights, less the variables' bytes. Empty if it would exceed 2 GiB. */
  int64_t onnx_offset, onnx_bytes;
  /* The frozen weights that are not those of the model's file. A checkpoint holds them too. */
  int64_t replaced_count;
  const DfTensorInfo *const *replaced;
} DfTrainingInfo;

#define DF_DESCRIPTOR_SYMBOL "dropforge_module"

/* The only symbol that a module exports. */
typedef struct DfDescriptor {
  uint64_t magic;
  uint32_t abi_major, abi_minor;
  int64_t size; /* Of this struct. */
  const char *compiler_version;
  const char *mode;   /* "inference" or "training". */
  const char *target; /* "cpu" or "cuda". */
  const char *cpu;    /* The CPU that the code is tuned for. */
  int64_t resource_count;
  const char *const *resources; /* What a session must provide beyond memory and threads. */
  const void *weights;
  int64_t weight_bytes;
  int64_t entry_point_count;
  const DfEntryPoint *const *entry_points; /* The first computes the model's outputs. */
  int64_t symbol_count;
  const char *const *symbols;
  int64_t launch_count;
  const DfLaunchInfo *const *launches;
  int64_t guard_count;
  const char *const *guards;          /* Messages. */
  const DfTrainingInfo *training;     /* NULL in a module that has no loss. */
  const char *gpu_architecture, *ptx; /* Empty for a CPU. */
  int64_t metadata_count;
  const char *const *metadata_keys, *const *metadata_values;
} DfDescriptor;

/* An object file exports only this, under a name that the user chose. It has no ELF note. */
struct DfLinkedModule {
  const DfNote *note; /* Its length and checksum are 0. */
  const DfDescriptor *descriptor;
};

#endif
