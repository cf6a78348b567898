#pragma once

#include "tests/simulation/world.h"

// What `backstay stop` and `backstay rollback` do.
namespace backstay::simulation {

Task<> stop_job(World& world);
// To a persistent checkpoint that is picked by chance, if there is one.
Task<> roll_back_job(World& world);

}  // namespace backstay::simulation
