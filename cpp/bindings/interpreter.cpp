// Giving up and taking back the interpreter lock.
#include <chrono>
#include <thread>
#include <utility>

#include "bindings/arrays.hpp"

namespace thalweg {
namespace {

thread_local PyThreadState* released = nullptr;

// Before 3.14, Python ends a daemon thread that asks for the lock during shutdown by unwinding its
// stack, which aborts the process at our first destructor. Such a thread waits for the exit here.
void take_back(PyThreadState* state) {
  struct Park {
    bool unwinding = true;
    ~Park() {
      while (unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } park;
  PyEval_RestoreThread(state);
  park.unwinding = false;
}

}  // namespace

ReleaseInterpreter::ReleaseInterpreter() : outer_(std::exchange(released, PyEval_SaveThread())) {}

ReleaseInterpreter::~ReleaseInterpreter() { take_back(std::exchange(released, outer_)); }

void check_signals() {
  if (released == nullptr) return;
  take_back(released);
  struct Release {
    ~Release() { PyEval_SaveThread(); }
  } const release;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

}  // namespace thalweg
