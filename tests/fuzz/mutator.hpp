// Changes a script one step at a time, so that the other steps keep their meaning.
#pragma once

#include <random>

#include "tests/fuzz/script.hpp"

namespace softrnic::fuzz {

/// Changes `size` bytes in room for `most`, and returns their new size.
using ByteMutator = size_t (*)(uint8_t* data, size_t size, size_t most);

void mutate(Script& script, std::minstd_rand& random, ByteMutator mutate_bytes);
/// Inserts a run of the other's steps.
void splice(Script& script, const Script& other, std::minstd_rand& random);

}  // namespace softrnic::fuzz
