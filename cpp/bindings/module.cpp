#include <cstdlib>

#include "bindings/arrays.hpp"
#include "runtime/target.hpp"
#include "runtime/threads.hpp"

PYBIND11_MODULE(_core, module) {
  using namespace thalweg;
  const char* forced = std::getenv("THALWEG_SIMD");  // NOLINT(concurrency-mt-unsafe)
  choose_target(forced != nullptr ? forced : "");
  set_interrupt_check(check_signals);
  module.attr("COMPILER") = THALWEG_COMPILER;
  module.attr("VERSION") = THALWEG_VERSION;
  module.def("supported_targets", &supported_targets);
  module.def("choose_target", &choose_target);
  module.def("target", [] { return kernel_table().name; });
  bind_optimizer(module);
  bind_dataset(module);
  bind_piecewise(module);
  bind_one_hot(module);
  bind_lasso(module);
  bind_training(module);
  bind_epochs(module);
  bind_linalg(module);
  bind_streams(module);
}
