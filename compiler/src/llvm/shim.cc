// What LLVM's C interface lacks: registering a pass, its options, and three utilities. `plugin.rs` is the other side.
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/ModuleUtils.h>

using namespace llvm;

extern "C" void s2alloc_run(LLVMModuleRef module, bool is_last, bool paths, bool uses);

namespace {

cl::opt<bool> paths("s2alloc-paths", cl::init(true), cl::desc("Track call paths for s2alloc"));
cl::opt<bool> uses("s2alloc-uses", cl::init(true), cl::desc("Check each use of a pointer for s2alloc"));

template <bool is_last> struct S2allocPass : PassInfoMixin<S2allocPass<is_last>> {
    PreservedAnalyses run(Module &module, ModuleAnalysisManager &) {
        s2alloc_run(wrap(&module), is_last, paths, uses);
        return PreservedAnalyses::none();
    }
    static bool isRequired() { return true; }
};

template <bool is_last> void add(ModulePassManager &passes, OptimizationLevel) {
    passes.addPass(S2allocPass<is_last>());
}

} // namespace

extern "C" void s2alloc_register(PassBuilder &builder) {
    builder.registerPipelineStartEPCallback(add<false>);
    builder.registerOptimizerLastEPCallback(add<true>);
}

extern "C" LLVMValueRef s2alloc_branch_rarely(LLVMValueRef condition, LLVMValueRef before) {
    MDNode *weights = MDBuilder(unwrap(condition)->getContext()).createUnlikelyBranchWeights();
    return wrap(SplitBlockAndInsertIfThen(unwrap(condition), unwrap<Instruction>(before), false, weights));
}

extern "C" void s2alloc_keep(LLVMValueRef value) {
    GlobalValue *global = unwrap<GlobalValue>(value);
    appendToCompilerUsed(*global->getParent(), {global});
}

extern "C" void s2alloc_fail(LLVMModuleRef module, const char *message, size_t length) {
    unwrap(module)->getContext().emitError(StringRef(message, length));
}
