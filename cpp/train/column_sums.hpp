// A pass that adds up something for each column, such as a gradient.
//
// Each chunk of rows needs sums of its own, so a wide model leaves too few chunks for many threads.
// A chunk's work is then shared in two phases: strips of rows find their slopes, and parts of the
// columns add them up. Each column still meets its rows in order, so the bits stay the same.
#pragma once

#include "train/column_parts.hpp"

namespace thalweg {

template <class T>
struct ChunkSums {
  std::vector<Buffer<T>> by_column;  // for each chunk
  std::vector<double> totals;
};

// `front(stages, position, totals)` fills a loaded tile's slopes, and may add to the totals.
// `back(stages, sums)` adds the tile to the sums of its columns, from those slopes.
template <class Stages, class Make, class Front, class Back>
class ColumnSums {
  using T = typename Stages::Number;  // NOLINT(readability-redundant-typename): Clang 14
  using Parts = ColumnParts<Stages>;

 public:
  ColumnSums(const Dataset& data, PassSize size, int threads, const Make& make, const Front& front,
             const Back& back)
      : data_(data), size_(size), threads_(threads), make_(make), front_(front), back_(back) {}

  ChunkSums<T> run() {
    const Index parts = std::min(threads_, kMaxThreads) / chunks_.count();
    const bool long_enough = size_.sums > 0 && data_.rows * size_.row_cost > kLeastSplitCycles;
    if (parts < 2 || !long_enough || !run_split(parts)) {
      parallel_for(chunks_.count(), threads_,
                   [&](Index chunk, Member& member) { run_chunk(chunk, member); });
    }
    std::vector<double> totals(size_.totals);
    for (Index chunk = 0; chunk < chunks_.count(); ++chunk) {
      add_totals(totals_.data() + chunk * totals_step_, totals.data());
    }
    return {std::move(sums_), std::move(totals)};
  }

 private:
  // A shorter pass would not repay the second phase.
  static constexpr Index kLeastSplitCycles = 4'000'000;
  // A strip repays handing it to a thread, and a round of them stays in the caches.
  static constexpr Index kStripCycles = 100'000;

  // What the first phase leaves for the second.
  struct Strip {
    Index first = 0;
    Index end = 0;
    Buffer<double> totals;
    Buffer<T> slopes;           // tile by tile
    typename Parts::Rows rows;  // NOLINT(readability-redundant-typename): Clang 14
  };

  [[nodiscard]] Index strip_rows(const Stages& stages) const {
    return divide_up(kStripCycles, stages.capacity() * size_.row_cost) * stages.capacity();
  }

  // Leaves zeros.
  void add_totals(double* from, double* to) const {
    for (Index i = 0; i < size_.totals; ++i) to[i] += std::exchange(from[i], 0.0);
  }

  void run_chunk(Index chunk, Member& member) {
    Stages& stages = workspaces_.get(member, make_);
    if (size_.sums > 0) sums_[chunk] = Buffer<T>(size_.sums);
    double* totals = totals_.data() + chunk * totals_step_;
    double* of_strip = totals + size_.totals;
    const Index strip = strip_rows(stages);
    Index strip_end = chunks_.start(chunk) + strip;
    for_each_tile(stages, data_, chunks_.start(chunk), chunks_.start(chunk + 1), size_.row_cost,
                  member, [&](Index position) {
                    if (position == strip_end) {
                      add_totals(of_strip, totals);
                      strip_end += strip;
                    }
                    front_(stages, position, of_strip);
                    if (size_.sums > 0) back_(stages, sums_[chunk].data());
                  });
    add_totals(of_strip, totals);
  }

  // Returns false, having done nothing, if so few parts would not repay the second phase.
  bool run_split(Index wanted) {
    const Stages pattern = make_();
    if (wanted < Parts::least_count(pattern.tile().outputs)) return false;
    const Index rows = strip_rows(pattern);
    const Index slopes = pattern.tile().outputs * pattern.tile().pitch;
    const Index chunks = chunks_.count();
    std::vector<Parts> parts;
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      parts.emplace_back(data_, pattern, wanted);
      sums_[chunk] = Buffer<T>(size_.sums);
    }
    const Index count = parts[0].count();
    std::vector<Strip> strips(chunks * wanted);
    for (Strip& strip : strips) {
      strip.totals = Buffer<double>(size_.totals);
      strip.slopes = Buffer<T>(rows / pattern.capacity() * slopes);
    }
    Index done = 0;
    const auto find_slopes = [&](Index job, Member& member) {
      const Index chunk = job / wanted;
      Strip& strip = strips[job];
      strip.first = chunks_.start(chunk) + done + job % wanted * rows;
      strip.end = std::min(strip.first + rows, chunks_.start(chunk + 1));
      if (strip.first >= strip.end) return;
      Stages& stages = workspaces_.get(member, make_);
      T* to = strip.slopes.data();
      for_each_tile(stages, data_, strip.first, strip.end, size_.row_cost, member, [&](Index at) {
        front_(stages, at, strip.totals.data());
        to = std::copy_n(stages.tile().slope, slopes, to);
      });
      parts[chunk].divide(strip.first, strip.end, strip.rows);
    };
    const auto add_part = [&](Index job, Member& member) {
      const Index chunk = job / count;
      for (Strip& strip : std::span(strips).subspan(chunk * wanted, wanted)) {
        if (strip.first >= strip.end) break;
        if (job % count == 0)
          add_totals(strip.totals.data(), totals_.data() + chunk * totals_step_);
        const T* from = strip.slopes.data();
        parts[chunk].visit(job % count, strip.first, strip.end, strip.rows, member,
                           [&](Stages& stages, Index offset) {
                             std::copy_n(std::exchange(from, from + slopes), slopes,
                                         stages.tile().slope);
                             back_(stages, sums_[chunk].data() + offset);
                           });
      }
    };
    for (; done < chunks_.longest(); done += wanted * rows) {
      parallel_for(std::ssize(strips), threads_, find_slopes);
      parallel_for(chunks * count, threads_, add_part);
      check_interrupt();
    }
    return true;
  }

  const Dataset& data_;
  PassSize size_;
  int threads_;
  const Make& make_;
  const Front& front_;
  const Back& back_;
  Chunks chunks_{data_, size_.row_cost, size_.sums};
  PerThread<Stages> workspaces_{threads_};
  std::vector<Buffer<T>> sums_{static_cast<std::size_t>(chunks_.count())};
  // For each chunk: its totals, and those of its present strip.
  Index totals_step_ = whole_lines<double>(2 * size_.totals) + kCacheLine;
  Buffer<double> totals_{chunks_.count() * totals_step_};
};

template <class Make, class Front, class Back>
auto sum_by_column(const Dataset& data, PassSize size, int threads, const Make& make,
                   const Front& front, const Back& back) {
  return ColumnSums<decltype(make()), Make, Front, Back>(data, size, threads, make, front, back)
      .run();
}

// The same where the sums are the gradient that the slopes give.
template <class Make, class Front>
auto sum_gradient(const Dataset& data, PassSize size, int threads, const Make& make,
                  const Front& front) {
  return sum_by_column(data, size, threads, make, front,
                       [](auto& stages, auto* sums) { stages.gradient(sums, true); });
}

// Adds the chunks' gradients, and writes them in the caller's layout.
template <class Stages, class T>
void write_gradient(const Dataset& data, const Task& task, std::vector<Buffer<T>>& chunks,
                    double factor, int threads, double* gradient) {
  const ModelShape shape = Stages::shape_of(data, task);
  const Buffer<double> total = add_chunks(chunks, shape.size, threads);
  if constexpr (std::is_base_of_v<SparseStages, Stages>) {
    SparseStages(data, task, 1).finish(total.data());
  }
  if (!task.fits_intercept) shape.clear_intercepts(total.data());
  shape.write(total.data(), gradient, factor, threads);
}

}  // namespace thalweg
