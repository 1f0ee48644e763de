package budget

import (
	"runtime"
	"runtime/metrics"
)

// mostGarbage is how much garbage a long list may leave.
const mostGarbage = 32 << 20

// CollectGarbage is called between the steps of a long list. Such a list holds little at a time but allocates gigabytes in all,
// and the collector by itself would let the server grow by hundreds of megabytes before it ran.
func CollectGarbage() {
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	if allocated, live := heap[0].Value.Uint64(), heap[1].Value.Uint64(); allocated > live+mostGarbage {
		runtime.GC()
	}
}
