package rollout

import (
	"cmp"
	"strconv"
)

// order is that of grants. Nodes that hold a slot already go first, and nodes that said "not now" last. Among the rest,
// those go first that are unavailable anyway.
func order(a, b *Node) int {
	if a.Slot != b.Slot {
		return trueFirst(a.Slot, b.Slot)
	}
	if postponed := a.Postponed.Compare(b.Postponed); postponed != 0 {
		return postponed
	}
	if down := trueFirst(a.NotReady || a.Ill(), b.NotReady || b.Ill()); down != 0 {
		return down
	}
	return Compare(a, b)
}

// Compare is MCO's order of nodes: by zone, with unlabelled nodes last, and oldest first.
func Compare(a, b *Node) int {
	if zone := byValue(a.Zone, b.Zone); zone != 0 {
		return zone
	}
	if age := a.Joined.Compare(b.Joined); age != 0 {
		return age
	}
	return cmp.Compare(a.Name, b.Name)
}

// byValue orders label values: numbers by size, then other text, then none.
func byValue(a, b string) int {
	if a == b {
		return 0
	}
	x, numeric := number(a)
	y, too := number(b)
	if numeric && too {
		return cmp.Compare(x, y)
	}
	return cmp.Or(trueFirst(numeric, too), trueFirst(a != "", b != ""), cmp.Compare(a, b))
}

func number(value string) (uint64, bool) {
	if value == "" || value[0] < '0' || value[0] > '9' {
		return 0, false
	}
	n, err := strconv.ParseUint(value, 10, 64)
	return n, err == nil
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
