// The class dropforge._runtime.Trainer, which wraps a `DfTrainer`.

#include "python/CommunicatorBindings.h"

namespace dropforge::python {
namespace {

class Trainer : public SessionBase {
public:
  using SessionBase::SessionBase;
  ~Trainer() { df_trainer_release(trainer); }

  /// Creates the trainer, which is collective if there are `ranks`. This is separate from loading
  /// the module, so that Python can tell the other ranks if loading fails on this one.
  void start(int threads, const Communicator *ranks) {
    if (ranks) {
      mutex = &Communicator::mutex;
      call(df_trainer_join, module.get(), threads, ranks->get(), &trainer);
    } else {
      call(df_trainer_create, module.get(), threads, &trainer);
    }
    session = df_trainer_session(trainer);
  }

  void setSeed(uint64_t seed, uint32_t stream) { df_trainer_set_seed(trainer, seed, stream); }
  uint64_t getSeed() const { return df_trainer_seed(trainer); }
  uint64_t getStepCount() const { return df_trainer_step_count(trainer); }

  void setHyperparameter(const char *name, double value) {
    call(df_trainer_set_hyperparameter, trainer, name, value);
  }
  double getHyperparameter(const char *name) {
    double value = 0;
    call(df_trainer_hyperparameter, trainer, name, &value);
    return value;
  }

  /// A group's patterns, and its own hyperparameters.
  using Group = std::pair<std::vector<std::string>, std::vector<std::pair<std::string, double>>>;

  void setGroups(const std::vector<Group> &groups) {
    std::vector<std::vector<const char *>> patterns(groups.size());
    std::vector<std::vector<DfHyperparameter>> values(groups.size());
    std::vector<DfParameterGroup> views(groups.size());
    for (size_t index = 0; index < groups.size(); ++index) {
      for (const std::string &pattern : groups[index].first)
        patterns[index].push_back(pattern.c_str());
      for (const auto &[name, value] : groups[index].second)
        values[index].push_back({name.c_str(), value});
      views[index] = {patterns[index].data(), patterns[index].size(), values[index].data(),
                      values[index].size()};
    }
    call(df_trainer_set_groups, trainer, views.data(), views.size());
  }

  std::vector<Group> getGroups() const {
    std::vector<Group> groups;
    while (const DfParameterGroup *view = df_trainer_group(trainer, groups.size())) {
      auto &[patterns, values] = groups.emplace_back();
      patterns.assign(view->patterns, view->patterns + view->pattern_count);
      for (auto [name, value] : std::span(view->hyperparameters, view->hyperparameter_count))
        values.emplace_back(name, value);
    }
    return groups;
  }

  void setGroupHyperparameter(size_t group, const char *name, double value) {
    call(df_trainer_set_group_hyperparameter, trainer, group, name, value);
  }

  double step(const Feed &batch) {
    double loss = 0;
    call(df_trainer_step_bound, trainer, Binding(batch).get(), &loss);
    return loss;
  }

  double backward(const Feed &batch, double scale) {
    double loss = 0;
    call(df_trainer_backward_bound, trainer, Binding(batch).get(), scale, &loss);
    return loss;
  }

  void apply() { call(df_trainer_apply, trainer); }

  std::tuple<double, double, double, uint64_t> measure(const Feed &batch) {
    DfMetrics metrics = {};
    call(df_trainer_measure_bound, trainer, Binding(batch).get(), &metrics);
    return {metrics.loss, metrics.count, metrics.correct, df_trainer_measured_labels(trainer)};
  }

  double countTerms(const Feed &batch) {
    double terms = 0;
    call(df_trainer_count_terms_bound, trainer, Binding(batch).get(), &terms);
    return terms;
  }

  auto getTraffic() const {
    const DfTraffic &sums = *df_trainer_traffic(trainer);
    return std::tuple(sums.passes, sums.bytes, sums.overlapped_bytes, sums.buckets,
                      sums.seconds_waiting);
  }

  /// A name, type name, shape and whether it is a parameter, for each variable.
  nb::list describeVariables() const {
    nb::list specs;
    while (const DfVariableSpec *spec = df_module_variable(module.get(), specs.size())) {
      const DfTensor &tensor = spec->tensor;
      specs.append(nb::make_tuple(decode(tensor.name), df_element_name(tensor.type),
                                  std::vector(tensor.shape, tensor.shape + tensor.rank),
                                  spec->is_parameter != 0));
    }
    return specs;
  }

  void read(const char *name, bool gradient, const MutableBytes &bytes) {
    call(gradient ? df_trainer_read_gradient : df_trainer_read_variable, trainer, name,
         bytes.data(), bytes.size());
  }

  void write(const std::vector<Input> &values) {
    call(df_trainer_write_variables, trainer, toTensors(values).data(), values.size());
  }

  void save(const nb::bytes &path) { call(df_trainer_save, trainer, path.c_str()); }
  void load(const nb::bytes &path) { call(df_trainer_load, trainer, path.c_str()); }
  void exportOnnx(const nb::bytes &path) { call(df_trainer_export_onnx, trainer, path.c_str()); }
  void saveAdapter(const nb::bytes &path) { call(df_trainer_save_adapter, trainer, path.c_str()); }

private:
  DfTrainer *trainer = nullptr;
};

} // namespace

void bindTrainer(nb::module_ &extension) {
  bindCommunicator(extension);
  nb::class_<Trainer, SessionBase>(extension, "Trainer")
      .def(nb::init<const nb::bytes &>())
      .def("start", &Trainer::start, nb::arg(), nb::arg().none())
      .def("set_seed", &Trainer::setSeed)
      .def("get_seed", &Trainer::getSeed)
      .def("get_step_count", &Trainer::getStepCount)
      .def("set_hyperparameter", &Trainer::setHyperparameter)
      .def("get_hyperparameter", &Trainer::getHyperparameter)
      .def("set_groups", &Trainer::setGroups)
      .def("get_groups", &Trainer::getGroups)
      .def("set_group_hyperparameter", &Trainer::setGroupHyperparameter)
      .def("step", &Trainer::step)
      .def("backward", &Trainer::backward)
      .def("apply", &Trainer::apply)
      .def("measure", &Trainer::measure)
      .def("count_terms", &Trainer::countTerms)
      .def("get_traffic", &Trainer::getTraffic)
      .def("describe_variables", &Trainer::describeVariables)
      .def("read", &Trainer::read)
      .def("write", &Trainer::write)
      .def("save", &Trainer::save)
      .def("load", &Trainer::load)
      .def("save_adapter", &Trainer::saveAdapter)
      .def("export_onnx", &Trainer::exportOnnx);
}

} // namespace dropforge::python
