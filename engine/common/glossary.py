"""The terms that the app, the lessons and docs/glossary.md share. Each entry is Markdown, with its term in bold."""

GLOSSARY = {
    "arena": "An **arena** is one block of memory in which each tensor has a planned offset.",
    "backend": "A **backend** runs operations: numpy, an OpenCL device, or a chip that you describe.",
    "bound": "A **bound** is the largest size of a free dimension. One plan serves every size up to it.",
    "budget": "A **budget** is the most bytes that an arena may take. The plan is the quickest one found that fits.",
    "constant": "A **constant** is an operand whose values are known before the model runs, such as a weight.",
    "context": "A language model's **context** is the most tokens that it holds: the prompt and the answer together.",
    "critical path": "The **critical path** is the chain of dependent operations that takes the longest.",
    "decode plan": "The **decode plan** of a language model makes one token from the cache.",
    "def": "An operand's **def** is the one operation that writes it. Inputs and constants have none.",
    "described backend": "A **described backend** is a chip given as a list of operators and speeds. "
    "Its times are computed, not measured, and the host computes its outputs.",
    "dynamic shape": "A **dynamic shape** depends on the data and has no bound. Its tensor lives outside the arenas.",
    "estimate": "An **estimate** is a time worked out from an operation's size and a backend's rough speed. "
    "Nothing was run.",
    "ExecTime": "**ExecTime** is the table of execution times, by backend, operation and size, that schedulers read.",
    "executor": "The **executor** runs a plan: in a fixed order (`linear`), as operations become ready (`dataflow`), "
    "or with one worker for each backend (`parallel`).",
    "fallback": "A **fallback** is an operation that runs on the host because the chosen backends refuse it.",
    "free dimension": "A **free dimension** is an input's size that the file leaves open, such as the batch size.",
    "fusion": "**Fusion** joins neighbouring operations, such as Conv and Relu, so that they run as one unit.",
    "head": "The **head** of TFLite Micro's arena holds the tensors and the kernels' scratch buffers.",
    "HEFT": "**HEFT** (Heterogeneous Earliest Finish Time) takes tasks from the highest rank down, "
    "and puts each on the processor where it would finish first.",
    "host": "The **host** is the CPU and its memory. A model's inputs and outputs live there.",
    "interpolation": "**Interpolation** reads a time off the straight line between the two nearest recorded sizes.",
    "kernel": "A **kernel** is the code that runs one unit on one backend.",
    "KV cache": "The **KV cache** keeps each earlier token's keys and values from one run to the next.",
    "layout": "A **layout** is the order of an image's axes in memory: channels first (NCHW) or last (NHWC).",
    "lifespan": "A tensor's **lifespan** is the steps from its def to its last use, during which it needs its bytes.",
    "lower bound": "A **lower bound** is a value that no plan can beat. For an arena, it is the most bytes "
    "alive at one step.",
    "lowering": "**Lowering** gives each unit its backend in the graph, and inserts the Permutes that this needs.",
    "makespan": "The **makespan** is the time from the start of a schedule to the end of its last task.",
    "NPU": "An **NPU** (neural processing unit) is a chip that runs some operators very fast, and others not at all.",
    "offset": "A tensor's **offset** is where its bytes start, counted from the start of its arena.",
    "operand": "An **operand** (%0, %1, …) is a tensor that operations read or write.",
    "operation": "An **operation** (@0, @1, …) is one node of a graph. It applies an operator, such as Conv.",
    "outputs gain": "A layer's **outputs gain** is how much the second model's worst output gains, in decibels, "
    "if that layer is made exact.",
    "own SQNR": "An operation's **own SQNR** shows the error that the second model's operation adds on the first "
    "model's inputs. Lower is worse.",
    "partition": "A **partition** is a group of operations that run together on one backend.",
    "pass": "A **pass** rewrites a graph into a simpler one with the same results, as constant folding does.",
    "Permute": "A **Permute** copies a tensor from one backend's memory to another's, changing its layout if needed.",
    "module": "A **module** is a part of a model as its author wrote it, such as a layer, or a block that repeats.",
    "pin": "A **pin** forces an operation or a module onto one backend, whatever the scheduler would choose.",
    "plan": "A **plan** holds every decision for a model: each operation's backend, their order, and all offsets.",
    "planner": "The memory **planner** chooses each tensor's offset in its arena.",
    "policy": "The **policy** is `fusion`, which folds and fuses operations, or `debug`, which does neither.",
    "prefill": "**Prefill** reads a prompt into a language model's cache, many tokens in each run.",
    "quantisation": "**Quantisation** stores real values as integers: real = scale × (integer − zero point).",
    "rank": "A task's **rank** is the longest path from it to the end, counting mean costs and transfers.",
    "reordering": "**Reordering** looks for the execution order with the fewest bytes alive at once. It ignores time.",
    "roofline": "A **roofline** shows a device's top speed for each ratio of arithmetic to bytes moved.",
    "scheduler": "The **scheduler** decides which backend runs each unit, and in what order.",
    "spread": "A time's **spread** (±) is half the range that the middle half of its samples lie in.",
    "SQNR": "**SQNR** is the ratio of signal to error, in decibels. Every 20 dB more means a tenth of the error.",
    "SQNR so far": "The **SQNR so far** compares two models' results at one operation, earlier errors included.",
    "stand-in": "A **stand-in** is this computer's time for an operation that a board's CPU will run. "
    "The board's own log replaces it.",
    "step": "A **step** is a position in the execution order.",
    "tail": "The **tail** of TFLite Micro's arena holds its records of each tensor and operation, so it grows "
    "with the graph.",
    "tensor": "A **tensor** is an array of numbers: `float32[1,256]` is 1 × 256 numbers of 4 bytes each.",
    "tile": "A **tile** is a part of an image that goes through several operations before the next part starts, "
    "so that the large tensors between them never exist whole. A strip is a tile of the full width.",
    "trace": "A **trace** records when each operation of one run started and ended.",
    "unit": "A **unit** is one operation, or several fused ones, that is timed, placed and pinned as a whole.",
    "use": "An operand's **uses** are the operations that read it.",
    "Vela": "**Vela** is Arm's compiler for its Ethos-U NPUs. It decides what they run, and estimates the time.",
    "view": "A **view** is a tensor with no bytes of its own: it shares all or part of its source's bytes.",
}


def plain_glossary() -> dict[str, str]:
    """The definitions without their Markdown, for a browser's own tooltips."""
    return {term: text.replace("**", "").replace("`", "") for term, text in GLOSSARY.items()}


def define(*terms: str, separator: str = " ") -> str:
    return separator.join(GLOSSARY[term] for term in terms)
