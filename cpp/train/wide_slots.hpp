// Numbers the columns of a sparse chunk in the order that its batches meet them, and tallies their
// values. A batch's new columns then have consecutive slots.
#pragma once

#include <vector>

#include "runtime/threads.hpp"
#include "train/wide_records.hpp"

namespace thalweg {

// Grows a vector that is reused, and leaves what it holds.
template <class T>
T* with_room(std::vector<T>& values, Index size) {
  if (std::ssize(values) < size) values.resize(size);
  return values.data();
}

struct Tally {
  double count;  // of non-zeros
  double squares;
  double peak;        // the largest magnitude
  std::uint32_t met;  // the last batch that has the column, counting from one
  std::uint32_t column;
};

// A batch has a column that an earlier one had.
struct Revisit {
  std::uint32_t slot;
  std::uint32_t met;  // that earlier batch
};

class WideSlots {
 public:
  // `data.subset` has the order of the rows. Returns the same rows with slots in place of columns.
  // Of the records, only the stamps change.
  Dataset assign(const Dataset& data, Index batch, const WideRecords& records, Member& member);

  std::vector<Tally> tallies;  // by slot
  std::vector<Revisit> revisits;
  // By batch, and one past the last.
  std::vector<Index> first_slots;
  std::vector<Index> first_revisits;

 private:
  template <class Value, class Position>
  Dataset assign_as(const Dataset& data, Index batch, const WideRecords& records,
                    std::vector<Position>& slots, Member& member);

  std::vector<std::int32_t> narrow_slots_;
  std::vector<std::int64_t> wide_slots_;
};

}  // namespace thalweg
