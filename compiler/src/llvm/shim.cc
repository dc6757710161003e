// What LLVM's C interface lacks: registering a pass, its options, and a few utilities. `plugin.rs` is the other side.
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>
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

// A program keeps the addresses of labels in tables, so the twin has the original's, and turns one into its own to jump.
static void share_labels(Function &original, ValueToValueMapTy &copies) {
    for (BasicBlock &block : original) {
        if (auto *own = BlockAddress::lookup(cast<BasicBlock>(copies[&block]))) {
            own->replaceAllUsesWith(BlockAddress::get(&block));
        }
    }
    for (BasicBlock &block : original) {
        auto *jump = dyn_cast<IndirectBrInst>(block.getTerminator());
        if (!jump) continue;
        auto *copy = cast<IndirectBrInst>(copies[jump]);
        IRBuilder<> builder(copy);
        Value *given = copy->getAddress();
        for (unsigned index = 0; index < jump->getNumDestinations(); index++) {
            Value *is_it = builder.CreateICmpEQ(given, BlockAddress::get(jump->getDestination(index)));
            Value *own = BlockAddress::get(copy->getDestination(index));
            copy->setAddress(builder.CreateSelect(is_it, own, copy->getAddress()));
        }
    }
}

extern "C" LLVMValueRef s2alloc_twin(LLVMValueRef function) {
    Function *original = unwrap<Function>(function);
    ValueToValueMapTy copies;
    Function *twin = CloneFunction(original, copies);
    twin->setName(original->getName() + ".bounds");
    share_labels(*original, copies);
    if (original->hasLinkOnceODRLinkage() || original->hasWeakODRLinkage()) {
        twin->setLinkage(GlobalValue::LinkOnceODRLinkage);
        twin->setVisibility(GlobalValue::HiddenVisibility);
        twin->setComdat(twin->getParent()->getOrInsertComdat(twin->getName()));
    } else {
        twin->setVisibility(GlobalValue::DefaultVisibility);
        twin->setLinkage(GlobalValue::InternalLinkage);
        twin->setComdat(nullptr);
    }
    twin->setSection("");
    twin->setSectionPrefix("unlikely");
    for (auto kind : {Attribute::AlwaysInline, Attribute::Hot}) twin->removeFnAttr(kind);
    for (auto kind : {Attribute::NoInline, Attribute::Cold}) twin->addFnAttr(kind);
    return wrap(twin);
}

extern "C" void s2alloc_hand_over_rarely(LLVMValueRef condition, LLVMValueRef before, LLVMValueRef to) {
    Function *twin = unwrap<Function>(to), *original = unwrap<Instruction>(before)->getFunction();
    LLVMContext &context = twin->getContext();
    MDNode *weights = MDBuilder(context).createUnlikelyBranchWeights();
    Instruction *end = SplitBlockAndInsertIfThen(unwrap(condition), unwrap<Instruction>(before), true, weights);
    IRBuilder<> builder(end);
    if (DISubprogram *source = original->getSubprogram()) {
        builder.SetCurrentDebugLocation(DILocation::get(context, source->getScopeLine(), 0, source));
    }
    CallInst *call = builder.CreateCall(twin, SmallVector<Value *>(make_pointer_range(original->args())));
    call->setCallingConv(twin->getCallingConv());
    call->setAttributes(twin->getAttributes().removeFnAttributes(context));
    call->setTailCallKind(CallInst::TCK_MustTail);
    builder.CreateRet(call->getType()->isVoidTy() ? nullptr : call);
    end->eraseFromParent();
}

extern "C" void s2alloc_keep(LLVMValueRef value) {
    GlobalValue *global = unwrap<GlobalValue>(value);
    appendToCompilerUsed(*global->getParent(), {global});
}

extern "C" void s2alloc_fail(LLVMModuleRef module, const char *message, size_t length) {
    unwrap(module)->getContext().emitError(StringRef(message, length));
}
