package text

import (
	"testing"
	"time"
)

func TestText(t *testing.T) {
	for _, c := range [][2]string{
		{Line(" plain ü 語\n"), "plain ü 語"},
		{Line("a\x1b[2Jb\r\u009b\u202ec\nd\te\xff"), `a\x1b[2Jb\r\u009b\u202ec | d e` + "\ufffd"},
		{Clip("語語語", 9), "語語語"},
		{Clip("語語語", 8), "語…"},
		{Age(-time.Second), "0s"},
		{Age(119 * time.Second), "119s"},
		{Age(185 * time.Minute), "3h05m"},
		{Age(100 * time.Hour), "4d"},
		{Count(1, "node") + Count(0, "node"), "1 node0 nodes"},
		{Some([]string{"a", "b", "c"}, 2, ", "), "a, b, and 1 more"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
