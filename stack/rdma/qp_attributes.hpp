// The QP state machine: which attributes each transition needs and allows, and their ranges.
#pragma once

#include <infiniband/verbs.h>

#include <string_view>

#include "stack/rdma/port.hpp"

namespace softrnic::rdma {

std::string_view state_name(ibv_qp_state state);
std::string_view type_name(ibv_qp_type type);

/// Returns `current` with the masked fields of `change` applied, or throws to name the field
/// that is missing, out of place or out of range.
ibv_qp_attr apply_change(ibv_qp_type type, const ibv_qp_attr& current, const ibv_qp_attr& change,
                         int mask, const Port& port);

}  // namespace softrnic::rdma
