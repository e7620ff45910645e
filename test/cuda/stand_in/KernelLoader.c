/* The functions of the driver that the real cuDNN needs in order to compile a kernel for a plan.
 * They accept the kernel and do nothing, since no plan is ever run. cuDNN finds this library by its
 * SONAME, which is the driver's, because the stand-in loads it first. */

enum { Success = 0, NoDevice = 100 };

static char handle;

int cuLibraryLoadData(void **library) { return *library = &handle, Success; }
int cuLibraryGetKernel(void **kernel) { return *kernel = &handle, Success; }
int cuLibraryUnload(void) { return Success; }
int cuGetErrorString(int error, const char **text) { return *text = "there is no GPU", Success; }

/* cuDNN insists that the others exist. It plans for the described GPU when it finds no real one. */
#define REFUSE(function)                                                                           \
  int function(void) { return NoDevice; }
REFUSE(cuCtxGetCurrent)
REFUSE(cuCtxGetLimit)
REFUSE(cuCtxPopCurrent)
REFUSE(cuCtxPushCurrent)
REFUSE(cuDeviceGet)
REFUSE(cuDeviceGetCount)
REFUSE(cuDriverGetVersion)
REFUSE(cuGetErrorName)
REFUSE(cuInit)
REFUSE(cuKernelGetAttribute)
REFUSE(cuKernelGetFunction)
REFUSE(cuKernelSetAttribute)
REFUSE(cuLaunchCooperativeKernel)
REFUSE(cuLaunchKernel)
REFUSE(cuLaunchKernelEx)
REFUSE(cuLibraryLoadFromFile)
REFUSE(cuLinkAddData)
REFUSE(cuLinkComplete)
REFUSE(cuLinkCreate)
REFUSE(cuLinkDestroy)
REFUSE(cuOccupancyMaxPotentialClusterSize)
REFUSE(cuStreamGetCtx)
