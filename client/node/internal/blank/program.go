package blank

import "debug/elf"

// programText returns the constants of the running program, and so every sentence that the daemon and its libraries can say in
// their own words. Anyone can read those, so none is a secret. If they cannot be read there are none, and more is blanked.
func programText() []byte {
	program, err := elf.Open("/proc/self/exe")
	if err != nil {
		return nil
	}
	defer func() { _ = program.Close() }()
	constants := program.Section(".rodata")
	if constants == nil {
		return nil
	}
	text, _ := constants.Data()
	return text
}
