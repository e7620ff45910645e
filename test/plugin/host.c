/* A C program that registers the plugin with the real ONNX Runtime.
 *
 *   plugin-host LIBONNXRUNTIME PLUGIN
 *
 * It runs model.onnx, which has the custom op own.Twice, on x.bin, from several threads with small
 * stacks. Each thread's result goes to y.bin, and the session's log to the standard output. */

#include <onnxruntime_c_api.h>

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition))

enum { Rows = 64, Columns = 256, Clients = 4 };

static const OrtApi *ort;
static const OrtApiBase *base;
static OrtSession *session;
static float x[Rows][Columns], y[Clients][Rows][Columns];

static void fail(const char *text) {
  fprintf(stderr, "%s\n", text);
  exit(1);
}

static void check(OrtStatus *status) {
  if (status)
    fail(ort->GetErrorMessage(status));
}

static void print(void *context, OrtLoggingLevel level, const char *category, const char *id,
                  const char *place, const char *message) {
  puts(message);
}

static const char *getOpName(const OrtCustomOp *op) { return "Twice"; }
static const char *getOpProvider(const OrtCustomOp *op) { return NULL; }
static size_t countTensors(const OrtCustomOp *op) { return 1; }
static ONNXTensorElementDataType getTensorType(const OrtCustomOp *op, size_t index) {
  return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
}
static OrtCustomOpInputOutputCharacteristic getCharacteristic(const OrtCustomOp *op, size_t index) {
  return INPUT_OUTPUT_REQUIRED;
}
static OrtMemType getMemoryType(const OrtCustomOp *op, size_t index) { return OrtMemTypeDefault; }
static void *createKernel(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info) {
  return NULL;
}
static void destroyKernel(void *kernel) {}

static void computeTwice(void *kernel, OrtKernelContext *context) {
  const OrtValue *input = NULL;
  OrtValue *output = NULL;
  const void *from = NULL;
  void *to = NULL;
  check(ort->KernelContext_GetInput(context, 0, &input));
  check(ort->KernelContext_GetOutput(context, 0, (int64_t[]){Rows, Columns}, 2, &output));
  check(ort->GetTensorData(input, &from));
  check(ort->GetTensorMutableData(output, &to));
  for (int index = 0; index < Rows * Columns; ++index)
    ((float *)to)[index] = 2 * ((const float *)from)[index];
}

static OrtValue *wrap(void *data) {
  OrtMemoryInfo *memory = NULL;
  OrtValue *value = NULL;
  check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
  check(ort->CreateTensorWithDataAsOrtValue(memory, data, sizeof x, (int64_t[]){Rows, Columns}, 2,
                                            ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &value));
  ort->ReleaseMemoryInfo(memory);
  return value;
}

static void *serve(void *result) {
  OrtValue *input = wrap(x), *output = wrap(result);
  for (int step = 0; step < 20; ++step)
    check(ort->Run(session, NULL, (const char *[]){"x"}, (const OrtValue *[]){input}, 1,
                   (const char *[]){"y"}, 1, &output));
  ort->ReleaseValue(input);
  ort->ReleaseValue(output);
  return NULL;
}

static const char *getOldVersion(void) { return "1.23.2"; }
static const OrtApi *getOldApi(uint32_t version) {
  return version <= 23 ? base->GetApi(version) : NULL;
}

/* Prints the plugin's answer to a host that is too old. */
static void poseAsOldHost(const char *plugin) {
  CreateEpApiFactoriesFn create =
      (CreateEpApiFactoriesFn)dlsym(dlopen(plugin, RTLD_NOW), "CreateEpFactories");
  OrtEpFactory *factory = NULL;
  size_t count = 0;
  REQUIRE(create);
  OrtStatus *status =
      create("", &(OrtApiBase){getOldApi, getOldVersion}, NULL, &factory, 1, &count);
  REQUIRE(status && !factory);
  puts(ort->GetErrorMessage(status));
  ort->ReleaseStatus(status);
}

static void selectPlugin(OrtEnv *environment, OrtSessionOptions *options) {
  const OrtEpDevice *const *devices = NULL;
  size_t count = 0;
  check(ort->GetEpDevices(environment, &devices, &count));
  for (size_t index = 0; index < count; ++index)
    if (strcmp(ort->EpDevice_EpName(devices[index]), "DropforgeExecutionProvider") == 0)
      check(ort->SessionOptionsAppendExecutionProvider_V2(options, environment, &devices[index], 1,
                                                          (const char *[]){"cache"},
                                                          (const char *[]){"off"}, 1));
}

static void runClients(void) {
  FILE *input = fopen("x.bin", "rb"), *output = fopen("y.bin", "wb");
  REQUIRE(input && output && fread(x, sizeof x, 1, input) == 1);
  pthread_t clients[Clients];
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  for (int client = 0; client < Clients; ++client)
    REQUIRE(pthread_create(&clients[client], &attributes, serve, y[client]) == 0);
  for (int client = 0; client < Clients; ++client)
    pthread_join(clients[client], NULL);
  REQUIRE(fwrite(y, sizeof y, 1, output) == 1 && fclose(output) == 0 && fclose(input) == 0);
}

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  signal(SIGCHLD, SIG_IGN); /* As many daemons do. The compiler is a child process. */
  void *library = dlopen(argv[1], RTLD_NOW);
  REQUIRE(library);
  base = ((const OrtApiBase *(*)(void))dlsym(library, "OrtGetApiBase"))();
  ort = base->GetApi(ORT_API_VERSION);
  poseAsOldHost(argv[2]);

  OrtEnv *environment = NULL;
  OrtSessionOptions *options = NULL;
  check(ort->CreateEnvWithCustomLogger(print, NULL, ORT_LOGGING_LEVEL_INFO, "host", &environment));
  check(ort->RegisterExecutionProviderLibrary(environment, "any name", argv[2]));
  check(ort->CreateSessionOptions(&options));
  check(ort->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_INFO));
  selectPlugin(environment, options);

  /* Version 13 is the last that asks nothing more of a custom op. */
  static const OrtCustomOp twice = {.version = 13,
                                    .CreateKernel = createKernel,
                                    .GetName = getOpName,
                                    .GetExecutionProviderType = getOpProvider,
                                    .GetInputType = getTensorType,
                                    .GetInputTypeCount = countTensors,
                                    .GetOutputType = getTensorType,
                                    .GetOutputTypeCount = countTensors,
                                    .GetInputCharacteristic = getCharacteristic,
                                    .GetOutputCharacteristic = getCharacteristic,
                                    .GetInputMemoryType = getMemoryType,
                                    .KernelCompute = computeTwice,
                                    .KernelDestroy = destroyKernel};
  OrtCustomOpDomain *domain = NULL;
  check(ort->CreateCustomOpDomain("own", &domain));
  check(ort->CustomOpDomain_Add(domain, &twice));
  check(ort->AddCustomOpDomain(options, domain));

  check(ort->CreateSession(environment, "model.onnx", options, &session));
  runClients();
  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  ort->ReleaseCustomOpDomain(domain);
  check(ort->UnregisterExecutionProviderLibrary(environment, "any name"));
  ort->ReleaseEnv(environment);
  return 0;
}
