// What is being fitted, and the passage of models between the caller's layout and the kernels'.
#pragma once

#include <algorithm>

#include "core/views.hpp"
#include "runtime/threads.hpp"
#include "train/buffer.hpp"

namespace thalweg {

// Whether a pass that is allowed to work in float can do so.
inline bool fits_float(const Features& x) {
  return with_value_type(x.type, []<class Value>(Value /*tag*/) { return kFitsFloat<Value>; });
}

// Calls `body(first, end)` on parts of [0, size), where each place takes about `cost` cycles.
template <class Body>
void in_spans(Index size, Index cost, int threads, const Body& body) {
  constexpr Index kSpanCycles = 1 << 15;
  const Index span = whole_lines<float>(divide_up(kSpanCycles, cost));
  if (size <= span) return body(0, size);
  parallel_for(divide_up(size, span), threads, [&](Index index, Member& member) {
    body(index * span, std::min(index * span + span, size));
    member.spend(kSpanCycles);
  });
}

struct Dataset {
  Features x;
  Targets y;
  const RowId* subset = nullptr;  // the rows in use; null for all
  Index rows = 0;

  [[nodiscard]] bool sparse() const { return x.starts != nullptr; }
  [[nodiscard]] Index row_at(Index position) const {
    return subset == nullptr ? position : Index{subset[position]};
  }
  [[nodiscard]] Index entries_per_row() const { return x.entries / std::max<Index>(x.rows, 1) + 1; }
};

// score = weights · (x - centre) + intercept, compared with (y - target_shift) * target_gain.
// The caller's models are C-ordered doubles of shape (outputs, columns + 1), the intercept last.
struct Task {
  Index loss = 0;
  Index outputs = 1;
  const double* parameters = nullptr;
  const double* centre = nullptr;  // may be null
  const double* target_shift = nullptr;
  const double* target_gain = nullptr;
  bool fits_intercept = true;
  bool with_gradient = false;
  bool with_barrier = false;  // see `LossKernel`
};

class ModelShape {
 public:
  // A padded line for each output.
  template <class T>
  static ModelShape dense(Index outputs, Index columns) {
    const Index line = whole_lines<T>(columns + 1);
    return {outputs, columns, line, 1, outputs * line};
  }

  // The outputs of one column side by side.
  static ModelShape sparse(Index outputs, Index columns) {
    return {outputs, columns, 1, outputs, whole_lines<double>(outputs * (columns + 1))};
  }

  [[nodiscard]] Index at(Index output, Index column) const {
    return output * output_step + column * column_step;
  }

  // Null stays null.
  template <class T>
  [[nodiscard]] Buffer<T> import(const double* from, int threads = 1) const {
    if (from == nullptr) return {};
    Buffer<T> to(size);
    visit(threads, [&](Index outer, Index inner) { to[inner] = static_cast<T>(from[outer]); });
    return to;
  }

  template <class T>
  void write(const T* from, double* to, double factor = 1, int threads = 1) const {
    visit(threads, [&](Index outer, Index inner) { to[outer] = factor * from[inner]; });
  }

  template <class T>
  void clear_intercepts(T* model) const {
    for (Index output = 0; output < outputs; ++output) model[at(output, columns)] = 0;
  }

  Index outputs;
  Index columns;
  Index output_step;
  Index column_step;
  Index size;

 private:
  template <class Body>
  void visit(int threads, const Body& body) const {
    constexpr Index kSlab = 1024;  // keeps a transposing copy in cache
    const auto in_slabs = [&](Index begin, Index stop) {
      for (Index first = begin; first < stop; first += kSlab) {
        const Index end = std::min(first + kSlab, stop);
        for (Index output = 0; output < outputs; ++output) {
          for (Index j = first; j < end; ++j) body(output * (columns + 1) + j, at(output, j));
        }
      }
    };
    if (threads == 1) return in_slabs(0, columns + 1);
    in_spans(columns + 1, outputs, threads, in_slabs);
  }
};

}  // namespace thalweg
