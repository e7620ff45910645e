// The library's two entry points, and the factory through which ONNX Runtime makes a provider for
// each session.

#include "lib/Support/Numbers.h"
#include "plugin/CompilerProcess.h"
#include "plugin/Provider.h"

#include <span>

namespace dropforge::plugin {
namespace {

/// The 32 of "1.32.0".
int readMinorVersion(std::string_view version) {
  version.remove_prefix(version.find('.') + 1);
  return fromText<int>(version.substr(0, version.find('.'))).value_or(ORT_API_VERSION);
}

class Factory : public OrtEpFactory {
public:
  Factory() : OrtEpFactory{} {
    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEpFactory *) noexcept { return providerName; };
    GetVendor = [](const OrtEpFactory *) noexcept { return "Dropforge"; };
    GetVendorId = [](const OrtEpFactory *) noexcept { return uint32_t(0); };
    GetVersion = [](const OrtEpFactory *) noexcept { return DROPFORGE_VERSION; };
    GetSupportedDevices = listDevices;
    CreateEp = createProvider;
    ReleaseEp = [](OrtEpFactory *, OrtEp *ep) noexcept { delete static_cast<Provider *>(ep); };

    // Tensors stay in ONNX Runtime's own memory, so there is no allocator, transfer or stream.
    CreateAllocator = [](OrtEpFactory *, const OrtMemoryInfo *, const OrtKeyValuePairs *,
                         OrtAllocator **allocator) noexcept -> OrtStatus * {
      *allocator = nullptr;
      return nullptr;
    };
    ReleaseAllocator = [](OrtEpFactory *, OrtAllocator *) noexcept {};
    CreateDataTransfer = [](OrtEpFactory *,
                            OrtDataTransferImpl **transfer) noexcept -> OrtStatus * {
      *transfer = nullptr;
      return nullptr;
    };
    IsStreamAware = [](const OrtEpFactory *) noexcept { return false; };
  }

private:
  static OrtStatus *listDevices(OrtEpFactory *self, const OrtHardwareDevice *const *devices,
                                size_t deviceCount, OrtEpDevice **supported, size_t room,
                                size_t *count) noexcept {
    *count = 0;
    return catchAsStatus([&] {
      for (const OrtHardwareDevice *device : std::span(devices, deviceCount)) {
        if (room == 0 || Ort::ConstHardwareDevice(device).Type() != OrtHardwareDeviceType_CPU)
          continue;
        Ort::ThrowOnError(
            Ort::GetEpApi().CreateEpDevice(self, device, nullptr, nullptr, supported));
        *count = 1;
        return;
      }
    });
  }

  static OrtStatus *createProvider(OrtEpFactory *, const OrtHardwareDevice *const *,
                                   const OrtKeyValuePairs *const *, size_t,
                                   const OrtSessionOptions *options, const OrtLogger *logger,
                                   OrtEp **ep) noexcept {
    return catchAsStatus([&] { *ep = std::make_unique<Provider>(options, Log(logger)).release(); });
  }
};

} // namespace
} // namespace dropforge::plugin

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these names.

extern "C" DF_API OrtStatus *CreateEpFactories(const char *, const OrtApiBase *base,
                                               const OrtLogger *, OrtEpFactory **factories,
                                               size_t room, size_t *count) {
  using namespace dropforge::plugin;
  std::string version = base->GetVersionString();
  if (readMinorVersion(version) < ORT_API_VERSION) {
    std::string text = "Dropforge's plugin needs ONNX Runtime 1." +
                       std::to_string(ORT_API_VERSION) + " or later, but this is " + version;
    return base->GetApi(1)->CreateStatus(ORT_NOT_IMPLEMENTED, text.c_str());
  }
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  return catchAsStatus([&] {
    findLibraryFolder();
    *count = std::min<size_t>(room, 1);
    if (room > 0)
      *factories = new Factory;
  });
}

extern "C" DF_API OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
  delete static_cast<dropforge::plugin::Factory *>(factory);
  return nullptr;
}

// NOLINTEND(readability-identifier-naming)
