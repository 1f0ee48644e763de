package pkgversion

import (
	"cmp"
	"strings"
	"testing"
)

func TestDebianOrder(t *testing.T) {
	ascending := strings.Fields("1~~ 1~~a 1~ 1 1-1 1-1+b1 1-2 1-10 1a 1+ 1.0 1.2-3-4 1.10 99999999999999999999 1:0 10:0")
	for i, a := range ascending {
		for j, b := range ascending {
			if got := Debian(a, b); got != cmp.Compare(i, j) {
				t.Errorf("Debian(%s, %s) = %d", a, b, got)
			}
		}
	}
	if Debian("0:1.01-0", "1.1") != 0 {
		t.Error("zeros count")
	}
}

func TestRPMOrder(t *testing.T) {
	ascending := strings.Fields("1~rc1-1 1-1 1-1.el9 1-1.el9_2 1-2 1-10 1^git1-1 1a-1 1.0-1 1.10-1 1:0-1")
	for i, a := range ascending {
		for j, b := range ascending {
			if got := RPM(a, b); got != cmp.Compare(i, j) {
				t.Errorf("RPM(%s, %s) = %d", a, b, got)
			}
		}
	}
}
