"""The two forms of a compiled kernel: LLVM IR that callers inline, and machine code that they call by name.

Numba's own library would link every callee into every caller, and optimise and emit it again at each level.
"""

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core.codegen import JITCodeLibrary


class _KernelLibrary(JITCodeLibrary):
    """Defines one function, under the library's name, which is the same in every process."""

    def add_ir_module(self, ir_module: ir.Module) -> None:
        function = next(function for function in ir_module.functions if not function.is_declaration)
        for argument in function.args[2:]:  # the first two receive the result and any exception
            pointee = getattr(argument.type, "pointee", None)
            if isinstance(pointee, ir.LiteralStructType):
                # A tuple is immutable, so LLVM may keep its fields in registers across stores to the arrays.
                argument.add_attribute("noalias")
                argument.attributes.dereferenceable = pointee.get_abi_size(self.codegen.target_data)
        super().add_ir_module(ir_module)
        self.get_function(function.name).name = self.name

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = str(self.codegen.target_data)


class InlineLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        """The caller's library optimises it."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def serialize(self) -> bytes:
        return self._final_module.as_bitcode()

    def deserialize(self, bitcode: bytes) -> None:
        self._final_module = llvm.parse_bitcode(bitcode)
        self._finalize_final_module()


class MachineCodeLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        for function in self.get_defined_functions():
            if function.name != self.name:
                function.linkage = llvm.Linkage.internal  # so that it is dropped once it is inlined
        pass_manager, pass_builder = self.codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)

    def _get_module_for_linking(self) -> llvm.ModuleRef:
        """Nothing is linked: the execution engine resolves the name."""
        return llvm.parse_assembly("")

    def serialize(self) -> bytes:
        return self._get_compiled_object()

    def deserialize(self, object_code: bytes) -> None:
        self._set_compiled_object(object_code)
        self._finalize_final_module()

    def get_address(self) -> int:
        return self.codegen._engine.get_function_address(self.name)
