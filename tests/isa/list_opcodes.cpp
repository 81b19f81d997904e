// Prints every AMDGPU opcode in LLVM's tables as an instruction for one GPU, with its registers:
//     opcode <tab> text <tab> written <tab> read <tab> tied to a result <tab> implicitly written
// Many lines are of other GPUs, or have operands that do not go together. The assembler sorts
// those out.
#include "llvm/MC/MCAsmInfo.h"
#include "llvm/MC/MCInst.h"
#include "llvm/MC/MCInstPrinter.h"
#include "llvm/MC/MCInstrInfo.h"
#include "llvm/MC/MCRegisterInfo.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/MCTargetOptions.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/raw_ostream.h"

#include <map>

using namespace llvm;

extern "C" void LLVMInitializeAMDGPUTargetInfo();
extern "C" void LLVMInitializeAMDGPUTargetMC();

int main(int, char** arguments) {
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTargetMC();
    Triple triple("amdgcn-amd-amdhsa");
    std::string error;
    const Target* target = TargetRegistry::lookupTarget(triple, error);
    auto* registers = target->createMCRegInfo(triple);
    auto* table = target->createMCInstrInfo();
    auto* gpu = target->createMCSubtargetInfo(triple, arguments[1], "");
    auto* syntax = target->createMCAsmInfo(*registers, triple, MCTargetOptions());
    auto* printer = target->createMCInstPrinter(triple, 0, *syntax, *table, *registers);

    // Each operand gets registers of its own, in another bank than its neighbour's if it can.
    std::map<std::pair<int, unsigned>, MCRegister> chosen;
    auto register_for = [&](int kind, unsigned place) {
        auto [entry, is_new] = chosen.try_emplace({kind, place});
        if (!is_new) return entry->second;
        const MCRegisterClass& members = registers->getRegClass(kind);
        std::string vector = std::to_string(place * 32 % 224 + place / 7 * 16);
        std::string single = std::to_string(place * 9 + place / 4), scalar = std::to_string(place % 6 * 16);
        for (std::string start : {"VGPR" + single + "$", "VGPR" + single + "_LO16$", "VGPR" + vector + "_V",
                                  "AGPR" + single + "$", "AGPR" + vector + "_", "SGPR" + scalar + "$",
                                  "SGPR" + scalar + "_"})
            for (MCRegister reg : members)
                if (StringRef(std::string(registers->getName(reg)) + "$").starts_with(start))
                    return entry->second = reg;
        return entry->second = members.getRegister(0);
    };

    unsigned mode = gpu->getHwMode(MCSubtargetInfo::HwMode_RegInfo);
    for (unsigned opcode = 0; opcode < table->getNumOpcodes(); ++opcode) {
        const MCInstrDesc& description = table->get(opcode);
        if (description.isPseudo()) continue;
        // An atomic that returns a value, and an image access, need a modifier that is not 0.
        StringRef name = table->getName(opcode);
        bool needs_modifier = name.contains("_RTN") || name.starts_with("IMAGE_");
        for (int immediate = 0; immediate <= needs_modifier; ++immediate) {
            MCInst instruction;
            instruction.setOpcode(opcode);
            std::string written, read, tied, implicit;
            unsigned place = 0;
            for (unsigned at = 0; at < description.getNumOperands(); ++at) {
                int kind = table->getOpRegClassID(description.operands()[at], mode);
                int result = description.getOperandConstraint(at, MCOI::TIED_TO);
                if (kind < 0) {
                    instruction.addOperand(MCOperand::createImm(immediate));
                    continue;
                }
                MCRegister reg = result < 0 ? register_for(kind, place++)
                                            : instruction.getOperand(result).getReg();
                instruction.addOperand(MCOperand::createReg(reg));
                (result >= 0 ? tied : at < description.getNumDefs() ? written : read) +=
                    std::string(registers->getName(reg)) + " ";
            }
            for (MCPhysReg reg : description.implicit_defs())
                implicit += std::string(registers->getName(reg)) + " ";
            std::string text;
            raw_string_ostream stream(text);
            printer->printInst(&instruction, 0, "", *gpu, stream);
            outs() << name << "\t" << StringRef(text).trim() << "\t" << written << "\t" << read
                   << "\t" << tied << "\t" << implicit << "\n";
        }
    }
}
