// dropforge._compiler: the compiler's C++ API for Python.

#include "dropforge/Compiler.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace dropforge;

namespace {

std::string toString(const nb::bytes &bytes) { return {bytes.c_str(), bytes.size()}; }

/// Messages quote the model's names, which need not be valid UTF-8.
nb::str decode(const std::string &text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), Py_ssize_t(text.size()), "replace"));
}

/// Returns the error, the warnings, the report and the external files.
nb::tuple compileToFile(const nb::bytes &path, const std::optional<nb::bytes> &contents,
                        const nb::bytes &outputPath, const CompileOptions &options) {
  Source source = {toString(path)};
  if (contents)
    source.contents = std::string_view(contents->c_str(), contents->size());
  std::string output = toString(outputPath);
  CompileResult result;
  {
    nb::gil_scoped_release release;
    result = compile(source, output, options);
  }
  nb::list warnings, files;
  for (const std::string &warning : result.warnings)
    warnings.append(decode(warning));
  for (const std::string &name : result.externalFiles)
    files.append(nb::bytes(name.data(), name.size()));
  return nb::make_tuple(decode(result.error), warnings, decode(result.report), files);
}

} // namespace

NB_MODULE(_compiler, extension) {
  nb::enum_<ModeOption>(extension, "Mode")
      .value("auto", ModeOption::Auto)
      .value("inference", ModeOption::Inference)
      .value("training", ModeOption::Training);
  nb::enum_<BatchNormOption>(extension, "BatchNorm")
      .value("batch", BatchNormOption::Batch)
      .value("running", BatchNormOption::Running);
  nb::enum_<Emit>(extension, "Emit")
      .value("module", Emit::Module)
      .value("import", Emit::Import)
      .value("graph", Emit::Graph)
      .value("llvm", Emit::LLVM)
      .value("onnx", Emit::Onnx)
      .value("ptx", Emit::Ptx)
      .value("object", Emit::Object)
      .value("dot", Emit::Dot);
  nb::enum_<TargetOption>(extension, "Target")
      .value("cpu", TargetOption::Cpu)
      .value("cuda", TargetOption::Cuda);

  auto addConstant = [](CompileOptions &options, const std::string &name, const std::string &type,
                        const std::vector<int64_t> &shape, const nb::bytes &bytes) {
    options.constants[name] = {type, shape, toString(bytes)};
  };
  nb::class_<CompileOptions>(extension, "Options")
      .def(nb::init<>())
      .def_rw("mode", &CompileOptions::mode)
      .def_rw("dropout_always", &CompileOptions::dropoutAlways)
      .def_rw("batch_norm", &CompileOptions::batchNorm)
      .def_rw("fuse_dropout", &CompileOptions::fuseDropout)
      .def_rw("loss", &CompileOptions::loss)
      .def_rw("loss_reduction", &CompileOptions::lossReduction)
      .def_rw("optimizer", &CompileOptions::optimizer)
      .def_rw("class_axis", &CompileOptions::classAxis)
      .def_rw("train", &CompileOptions::train)
      .def_rw("freeze", &CompileOptions::freeze)
      .def("set_weights",
           [](CompileOptions &options, const nb::bytes &path) { options.weights = toString(path); })
      .def_rw("cpu", &CompileOptions::cpu)
      .def_rw("triple", &CompileOptions::triple)
      .def_rw("target", &CompileOptions::target)
      .def_rw("gpu_arch", &CompileOptions::gpuArchitecture)
      .def_rw("cudnn_dropout", &CompileOptions::cudnnDropout)
      .def_rw("tf32", &CompileOptions::tf32)
      .def_rw("tiles_for", &CompileOptions::tilesFor)
      .def_rw("dims", &CompileOptions::dims)
      .def_rw("shapes", &CompileOptions::shapes)
      .def_rw("fix_defaults", &CompileOptions::fixDefaults)
      .def_rw("prepack", &CompileOptions::prepack)
      .def_rw("reuse_buffers", &CompileOptions::reuseBuffers)
      .def_rw("optimize", &CompileOptions::optimize)
      .def_rw("guard_pages", &CompileOptions::guardPages)
      .def_rw("emit", &CompileOptions::emit)
      .def_rw("symbol", &CompileOptions::symbol)
      .def("add_constant", addConstant);

  extension.def("compile", &compileToFile, nb::arg("path"), nb::arg("contents").none(),
                nb::arg("output"), nb::arg("options"));
}
