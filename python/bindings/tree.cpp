#include "tree.h"

#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/tensor_impl.h>

#include "arrays.h"
#include "guards.h"

namespace tachy::python {
namespace {

enum class TreeNode : uint8_t { tensor, weak_tensor, constant, tuple, named_tuple, list, dict, ordered_dict };
constexpr size_t kTreeNodeKinds = 8;
constexpr int kDeepestTree = 100;

size_t tree_node(TreeNode kind, size_t length = 0) {
  return length * kTreeNodeKinds + static_cast<size_t>(kind);
}

bool is_named_tuple(PyObject* object) {
  static PyObject* const fields = PyUnicode_InternFromString("_fields");
  return PyTuple_Check(object) && _PyType_Lookup(Py_TYPE(object), fields) != nullptr;
}

}  // namespace

// Converting an array can run Python code, so each item is kept alive and a length is stored afterwards.
struct Tree::Flattener {
  void add(nb::handle value, int depth) {
    PyObject* const raw = value.ptr();
    if (const Tensor* tensor = tensor_in(value)) return add_tensor(*tensor);
    if (depth == kDeepestTree)
      detail::refuse("compile: an argument or a result contains itself, or is nested {} deep", depth);
    if (PyTuple_CheckExact(raw)) return add_items(TreeNode::tuple, raw, depth);
    if (PyList_CheckExact(raw)) return add_items(TreeNode::list, raw, depth);
    if (PyDict_CheckExact(raw)) return add_entries(TreeNode::dict, raw, depth);
    if (PyODict_CheckExact(raw)) return add_entries(TreeNode::ordered_dict, copy_of(value).ptr(), depth);
    if (is_named_tuple(raw)) {
      tree.constants_.push_back(nb::borrow(value.type()));
      return add_items(TreeNode::named_tuple, raw, depth);
    }
    if (!is_plain(value) && is_array(value)) {
      tree.arrays_.push_back(tensors.size());
      return add_tensor(from_array(value));
    }
    tree.structure_.push_back(tree_node(TreeNode::constant));
    tree.constants_.push_back(nb::borrow(value));
  }

  /// A dict with the entries of an OrderedDict, whose own dict may have them in another order.
  static nb::object copy_of(nb::handle ordered) { return nb::handle(&PyDict_Type)(ordered); }

  void add_tensor(Tensor tensor) {
    const bool is_weak = detail::impl_of(tensor).is_weakly_typed;
    tree.structure_.push_back(tree_node(is_weak ? TreeNode::weak_tensor : TreeNode::tensor));
    tensors.push_back(std::move(tensor));
  }

  void add_items(TreeNode kind, PyObject* items, int depth) {
    const size_t node = tree.structure_.size();
    tree.structure_.emplace_back();
    Py_ssize_t length = 0;
    for (; length < Py_SIZE(items); ++length)
      add(nb::borrow(PySequence_Fast_GET_ITEM(items, length)), depth + 1);
    tree.structure_[node] = tree_node(kind, length);
  }

  void add_entries(TreeNode kind, PyObject* dict, int depth) {
    const size_t node = tree.structure_.size();
    tree.structure_.emplace_back();
    size_t length = 0;
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; dict != nullptr && PyDict_Next(dict, &position, &key, &value) != 0;
         ++length) {
      tree.constants_.push_back(nb::borrow(key));
      add(nb::borrow(value), depth + 1);
    }
    tree.structure_[node] = tree_node(kind, length);
  }

  Tree& tree;
  std::vector<Tensor>& tensors;
  FromArray from_array;
};

struct Tree::Builder {
  nb::object build() {
    const auto kind = static_cast<TreeNode>(*node % kTreeNodeKinds);
    const auto length = static_cast<Py_ssize_t>(*node++ / kTreeNodeKinds);
    switch (kind) {
      case TreeNode::weak_tensor: detail::impl_of(*tensor).is_weakly_typed = true; [[fallthrough]];
      case TreeNode::tensor: return Convert<Tensor>::to(*tensor++);
      case TreeNode::constant: return *constant++;
      case TreeNode::tuple: return filled(PyTuple_New(length));
      case TreeNode::list: return filled(PyList_New(length));
      case TreeNode::dict: return dict(length);
      case TreeNode::ordered_dict: return nb::handle(&PyODict_Type)(dict(length));
      default: {
        const nb::handle type = *constant++;
        return nb::handle(&PyTuple_Type).attr("__new__")(type, filled(PyTuple_New(length)));
      }
    }
  }

  nb::object filled(PyObject* items) {
    if (items == nullptr) throw nb::python_error();
    nb::object owner = nb::steal(items);
    for (Py_ssize_t i = 0; i < Py_SIZE(items); ++i) PySequence_Fast_ITEMS(items)[i] = build().release().ptr();
    return owner;
  }

  nb::object dict(Py_ssize_t length) {
    nb::dict entries;
    while (length-- > 0) {
      const nb::handle key = *constant++;
      entries[key] = build();
    }
    return entries;
  }

  const size_t* node;
  const nb::object* constant;
  const Tensor* tensor;
};

void Tree::flatten(nb::handle value, std::vector<Tensor>& tensors, FromArray from_array) {
  Flattener{*this, tensors, from_array}.add(value, 0);
}

void Tree::flatten_call(nb::handle positional, nb::handle keywords, std::vector<Tensor>& tensors,
                        FromArray from_array) {
  structure_.push_back(tree_node(TreeNode::tuple, 2));
  Flattener flattener{*this, tensors, from_array};
  flattener.add_items(TreeNode::tuple, positional.ptr(), 0);
  flattener.add_entries(TreeNode::dict, keywords.ptr(), 0);
}

nb::object Tree::unflatten(std::span<const Tensor> tensors) const {
  return Builder{structure_.data(), constants_.data(), tensors.data()}.build();
}

void Tree::clear() {
  structure_.clear();
  constants_.clear();
  arrays_.clear();
}

}  // namespace tachy::python
