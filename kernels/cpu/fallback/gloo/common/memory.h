#pragma once

#include <memory>

// Debian's Gloo package leaves this header out, though its TCP headers include it. These
// declarations give Gloo's classes their layout, and nothing here uses them otherwise. A Gloo that
// has the header comes first on the include path.
namespace gloo {

template <class T>
class NonOwningPtr;

template <class T>
class WeakNonOwningPtr {
  std::weak_ptr<T> pointer_;
};

}  // namespace gloo
