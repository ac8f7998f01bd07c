// The fast path of `thalweg.optim`. It only says whether its arguments are fit to use; Python
// explains or mends those that are not.
#include <array>
#include <bit>
#include <cmath>
#include <memory>
#include <optional>
#include <unordered_map>

#include "bindings/rule.hpp"
#include "runtime/target.hpp"
#include "train/step.hpp"

namespace thalweg {
namespace {

using namespace py::literals;

constexpr int kOrders = py::array::c_style | py::array::f_style;

// Whether the entries fill a block of memory, in any order of the axes.
bool is_dense(const py::array& array) {
  if ((array.flags() & kOrders) != 0) return true;
  const std::span strides(array.strides(), array.ndim());
  py::ssize_t filled = array.itemsize();
  while (filled < array.nbytes()) {
    std::size_t axis = 0;
    while (axis < strides.size() && (strides[axis] != filled || array.shape()[axis] == 1)) ++axis;
    if (axis == strides.size()) return false;
    filled *= array.shape()[axis];
  }
  return true;
}

// The same type, shape and order as the dense array `model`.
bool matches(const py::array& array, const py::array& model, bool is_double) {
  if (!(is_double ? holds<double>(array) : holds<float>(array)) || array.ndim() != model.ndim() ||
      !std::equal(model.shape(), model.shape() + model.ndim(), array.shape())) {
    return false;
  }
  if ((array.flags() & model.flags() & kOrders) != 0) return true;
  for (py::ssize_t axis = 0; axis < model.ndim(); ++axis) {
    if (model.shape()[axis] > 1 && array.strides()[axis] != model.strides()[axis]) return false;
  }
  return true;
}

// A number that tells apart the axis orders of dense arrays of one shape.
std::size_t order_of(const py::array& array) {
  std::size_t order = array.flags() & kOrders;
  if (order != 0) return order;
  constexpr std::size_t kMultiplier = 0x100000001b3;  // the FNV hash's
  for (py::ssize_t axis = 0; axis < array.ndim(); ++axis) {
    if (array.shape()[axis] > 1) order = (order ^ array.strides()[axis]) * kMultiplier;
  }
  return order;
}

// The memory that an optimizer has stepped. State goes by position in the list, and follows a
// parameter into new memory, as after `w = w.copy()`. Memory that comes back after another took its
// position, or comes at another position, holds a different parameter.
class History {
 public:
  // Whether the last step had the same memory, in the same order, at this position.
  [[nodiscard]] bool is_current(std::size_t position, const py::array& parameter) const {
    return position < positions_.size() && positions_[position].address == parameter.data() &&
           positions_[position].order == order_of(parameter);
  }

  // Whether the state at this position belongs to a different parameter.
  [[nodiscard]] bool conflicts(std::size_t position, const py::array& parameter) const {
    if (parameter.size() == 0 || is_current(position, parameter)) return false;
    const auto found = owners_.find(parameter.data());
    return found != owners_.end() && is_alive(found->second);
  }

  void record(std::size_t position, const py::array& parameter) {
    if (is_current(position, parameter)) return;
    if (position >= positions_.size()) positions_.resize(position + 1);
    Position& last = positions_[position];
    last.address = parameter.data();
    last.order = order_of(parameter);
    if (parameter.size() == 0) return;
    if (owners_.size() >= prune_at_) {
      std::erase_if(owners_, [](const auto& entry) { return !is_alive(entry.second); });
      prune_at_ = 2 * owners_.size() + kLeastPruned;
    }
    py::object owner = owner_of(parameter);
    if (!owner) owner = last.hold(parameter);
    owners_.insert_or_assign(parameter.data(), py::weakref(owner));
  }

 private:
  // Spreads the cost of a search for dead entries over at least this many new ones.
  static constexpr std::size_t kLeastPruned = 16;

  struct Position {
    const void* address = nullptr;
    std::size_t order = 0;
    std::size_t views = 0;
    std::array<py::object, 2> latest;
    py::object checkpoint;

    // Nothing tells when another library frees its memory, so a view keeps the address from being
    // reused. Holding all would leak. The latest two reveal two arrays that alternate, and a
    // checkpoint at each power of two reveals a longer cycle (Brent's algorithm).
    py::object hold(const py::array& view) {
      if (std::has_single_bit(++views)) checkpoint = view;
      return latest[views % latest.size()] = view;
    }
  };

  static bool is_alive(const py::weakref& reference) { return !reference().is_none(); }

  // The array or mapping whose death frees the memory, or null if another library owns it.
  static py::object owner_of(py::object object) {
    while (object) {
      if (py::isinstance<py::array>(object)) {
        const auto array = py::reinterpret_borrow<py::array>(object);
        if (array.owndata()) break;
        object = array.base();
      } else if (PyMemoryView_Check(object.ptr())) {
        object = object.attr("obj");
      } else {
        return py::isinstance(object, py::module_::import("mmap").attr("mmap")) ? object
                                                                                : py::object();
      }
    }
    return object;
  }

  std::vector<Position> positions_;
  std::unordered_map<const void*, py::weakref> owners_;
  std::size_t prune_at_ = kLeastPruned;
};

class Arguments {
 public:
  // Keeps its memory, since allocating would take as long as a small step.
  void clear() {
    arrays_.clear();
    owners_.clear();
    total_ = 0;
  }

  // `state` points at this parameter's `slots` arrays. With no gradient it is only checked.
  bool add(py::handle parameter, py::handle gradient, PyObject* const* state, int slots,
           Clock* clock) {
    if (!is_plain(parameter)) return false;
    const py::array weights = keep(parameter);
    const bool is_double = weights.itemsize() == sizeof(double);
    if (!weights.writeable() || !is_dense(weights) || !matches(weights, weights, is_double)) {
      return false;
    }
    StepArrays item{is_double, weights.size(), const_cast<void*>(weights.data()), {}, {}, clock};
    for (int s = 0; s < slots; ++s) {
      if (!is_plain(state[s])) return false;
      py::array slot = keep(state[s]);
      if (!matches(slot, weights, is_double)) return false;
      item.state[s] = slot.mutable_data();
    }
    if (gradient.is_none()) return true;
    if (!is_plain(gradient)) return false;
    const py::array slope = keep(gradient);
    if (!matches(slope, weights, is_double)) return false;
    item.gradient = slope.data();
    arrays_.push_back(item);
    total_ += item.size;
    return true;
  }

  // Gradients may share memory with each other, but nothing may with a parameter.
  bool overlap() {
    extents_.clear();
    for (const StepArrays& item : arrays_) {
      const std::uintptr_t bytes = item.size * (item.is_double ? sizeof(double) : sizeof(float));
      if (bytes == 0) continue;
      const auto weights = reinterpret_cast<std::uintptr_t>(item.weights);
      const auto gradient = reinterpret_cast<std::uintptr_t>(item.gradient);
      extents_.push_back({weights, weights + bytes, true});
      extents_.push_back({gradient, gradient + bytes, false});
    }
    std::ranges::sort(extents_, {}, &Extent::first);
    std::uintptr_t used = 0;
    std::uintptr_t written = 0;
    for (const Extent& extent : extents_) {
      if (extent.first < (extent.written ? used : written)) return true;
      used = std::max(used, extent.end);
      if (extent.written) written = std::max(written, extent.end);
    }
    return false;
  }

  [[nodiscard]] const std::vector<StepArrays>& arrays() const { return arrays_; }
  [[nodiscard]] Index total() const { return total_; }

 private:
  struct Extent {
    std::uintptr_t first;
    std::uintptr_t end;
    bool written;
  };

  // Subclasses, masked arrays among them, go through Python first.
  static bool is_plain(py::handle object) {
    return Py_TYPE(object.ptr()) == py::detail::npy_api::get().PyArray_Type_;
  }

  // Another thread may empty the caller's list while the step runs.
  py::array keep(py::handle object) {
    return owners_.emplace_back(py::reinterpret_borrow<py::array>(object));
  }

  std::vector<StepArrays> arrays_;
  std::vector<py::array> owners_;
  std::vector<Extent> extents_;
  Index total_ = 0;
};

bool is_sequence(py::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

// Keeps the clipping factor finite for a zero gradient. The value is PyTorch's.
constexpr double kClippingEps = 1e-6;

// A rule bound to its state: a clock and `slots` arrays for each parameter in turn. `names` is
// empty unless the parameters come in a dict.
class Stepper {
 public:
  Stepper(const BoundRule& rule, const py::object& steps, const py::object& clocks,
          const py::object& history, py::tuple state, std::vector<std::vector<py::ssize_t>> shapes,
          py::tuple names, int threads)
      : rule_(rule),
        owners_{steps, clocks, history},
        steps_(write<double>(steps, 1)),
        clocks_(clock_of(clocks, std::ssize(shapes))),
        history_(&history.cast<History&>()),
        state_(std::move(state)),
        shapes_(std::move(shapes)),
        names_(std::move(names)),
        threads_(std::max(threads, 1)) {
    require(state_.size() == shapes_.size() * rule.slots, "the state does not match the shapes");
    require(names_.empty() || names_.size() == shapes_.size(), "the names do not match the shapes");
  }

  // Returns False for unfit arguments, and else the gradients' norm, or None with no `max_norm`.
  py::object step(py::handle parameters, py::handle gradients, double lr,
                  std::optional<double> max_norm) {
    if (busy_) throw std::runtime_error("another thread is in the middle of this optimizer's step");
    busy_ = true;
    const auto finish = [](Stepper* self) {
      self->arguments_.clear();
      self->moved_.clear();
      self->busy_ = false;
    };
    const std::unique_ptr<Stepper, decltype(finish)> done(this, finish);
    if (!collect(parameters, gradients) || arguments_.overlap()) return py::bool_(false);
    double norm = 0;
    double gain = 1;
    if (max_norm) {
      released([&] { norm = gradient_norm(arguments_.arrays(), threads_); });
      require(std::isfinite(norm), "grads contain NaN or infinity, which max_norm cannot clip");
      gain = std::min(1.0, *max_norm / (norm + kClippingEps));
    }
    for (const auto& [position, array] : moved_) history_->record(position, array);
    *steps_ += 1;
    released(
        [&] { step_arrays(rule_.index, rule_.hyper, lr, gain, arguments_.arrays(), threads_); });
    if (max_norm) return py::float_(norm);
    return py::none();
  }

 private:
  // Lets other Python threads run during long work.
  template <class Work>
  void released(const Work& work) const {
    std::optional<ReleaseInterpreter> release;
    if (arguments_.total() >= kLeastThreadedStep) release.emplace();
    work();
  }

  bool add(py::handle parameter, py::handle gradient, Py_ssize_t i) {
    PyObject* const* state = PySequence_Fast_ITEMS(state_.ptr()) + i * rule_.slots;
    if (!arguments_.add(parameter, gradient, state, rule_.slots, clocks_ + i)) return false;
    const auto array = py::reinterpret_borrow<py::array>(parameter);
    if (!std::ranges::equal(shapes_[i], std::span(array.shape(), array.ndim()))) return false;
    // A rule without state has nothing to mix.
    if (rule_.slots == 0 || history_->is_current(i, array)) return true;
    moved_.emplace_back(i, array);
    return !history_->conflicts(i, array);
  }

  bool collect(py::handle parameters, py::handle gradients) {
    if (!names_.empty()) return collect_by_name(parameters, gradients);
    const auto count = std::ssize(shapes_);
    if (!is_sequence(parameters) || !is_sequence(gradients)) {
      return count == 1 && add(parameters, gradients, 0);
    }
    if (Py_SIZE(parameters.ptr()) != count || Py_SIZE(gradients.ptr()) != count) return false;
    PyObject* const* weights = PySequence_Fast_ITEMS(parameters.ptr());
    PyObject* const* slopes = PySequence_Fast_ITEMS(gradients.ptr());
    for (Py_ssize_t i = 0; i < count; ++i) {
      if (!add(weights[i], slopes[i], i)) return false;
    }
    return true;
  }

  bool collect_by_name(py::handle parameters, py::handle gradients) {
    const auto count = std::ssize(shapes_);
    const auto fits = [&](py::handle dict) {
      return PyDict_Check(dict.ptr()) && PyDict_Size(dict.ptr()) == count;
    };
    if (!fits(parameters) || !fits(gradients)) return false;
    for (Py_ssize_t i = 0; i < count; ++i) {
      // A key's comparison can run Python code, so each entry is owned at once.
      const auto entry = [&](py::handle dict) {
        return py::reinterpret_borrow<py::object>(PyDict_GetItem(dict.ptr(), names_[i].ptr()));
      };
      const py::object parameter = entry(parameters);
      const py::object gradient = entry(gradients);
      if (!parameter || !gradient || !add(parameter, gradient, i)) return false;
    }
    return true;
  }

  BoundRule rule_;
  std::array<py::object, 3> owners_;  // of the three pointers below
  double* steps_;
  Clock* clocks_;
  History* history_;
  py::tuple state_;
  std::vector<std::vector<py::ssize_t>> shapes_;
  py::tuple names_;
  int threads_;
  Arguments arguments_;
  std::vector<std::pair<std::size_t, py::array>> moved_;
  bool busy_ = false;  // guarded by the interpreter lock
};

// pybind11's dispatch takes longer than a step on 100 weights, so this is a plain C function.
PyObject* call_step(PyObject* capsule, PyObject* const* arguments, Py_ssize_t count) {
  try {
    require(count == 4 && PyFloat_Check(arguments[2]) &&
                (arguments[3] == Py_None || PyFloat_Check(arguments[3])),
            "expected parameters, gradients, a float, and a float or None");
    std::optional<double> max_norm;
    if (arguments[3] != Py_None) max_norm = PyFloat_AS_DOUBLE(arguments[3]);
    auto* stepper = static_cast<Stepper*>(PyCapsule_GetPointer(capsule, nullptr));
    return stepper->step(arguments[0], arguments[1], PyFloat_AS_DOUBLE(arguments[2]), max_norm)
        .release()
        .ptr();
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
    return nullptr;
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
}

py::object bind_step(const BoundRule& rule, const py::object& steps, const py::object& clocks,
                     const py::object& history, py::tuple state,
                     std::vector<std::vector<py::ssize_t>> shapes, py::tuple names, int threads) {
  static PyMethodDef definition{
      "step", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_step)), METH_FASTCALL,
      nullptr};
  const py::capsule owner(new Stepper(rule, steps, clocks, history, std::move(state),
                                      std::move(shapes), std::move(names), threads),
                          [](void* stepper) { delete static_cast<Stepper*>(stepper); });
  return py::reinterpret_steal<py::object>(PyCFunction_New(&definition, owner.ptr()));
}

BoundRule make_rule(std::string_view name, double beta1, double beta2, double eps, double dampening,
                    double lr_decay, double anneal_factor, double weight_decay, bool decoupled,
                    bool maximize) {
  const Index index = find_rule(name);
  return {
      index,
      kernels<double>().rules[index].slots,
      {beta1, beta2, eps, dampening, lr_decay, anneal_factor, weight_decay, decoupled, maximize}};
}

}  // namespace

void bind_optimizer(py::module_& module) {
  py::class_<BoundRule>(module, "Rule")
      .def(py::init(&make_rule), "name"_a, "beta1"_a = 0.0, "beta2"_a = 0.0, "eps"_a = 0.0,
           "dampening"_a = 0.0, "lr_decay"_a = 0.0, "anneal_factor"_a = 1.0, "weight_decay"_a = 0.0,
           "decoupled"_a = false, "maximize"_a = false)
      .def_readonly("slots", &BoundRule::slots);
  py::class_<History>(module, "History").def(py::init()).def("conflicts", &History::conflicts);
  module.def("bind_step", &bind_step);
  module.attr("LEAST_THREADED_STEP") = kLeastThreadedStep;
}

}  // namespace thalweg
