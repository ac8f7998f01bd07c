// The statistics of X's columns.
#pragma once

#include "train/problem.hpp"

namespace thalweg {

// Fills three lines of `columns` numbers: the weighted mean and variance, and the furthest distance
// from the first row.
void measure_columns(const Dataset& source, int threads, double* lines);

// The same for sparse rows, from sums and sums of squares. The third line is the root mean square.
void measure_entries(const Dataset& source, int threads, double* lines);

// Fills a line with the number of entries that each sparse column stores.
void count_entries(const Dataset& data, int threads, double* counts);

}  // namespace thalweg
