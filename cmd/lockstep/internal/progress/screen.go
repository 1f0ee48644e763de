package progress

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/charmbracelet/lipgloss"
	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"
)

// Screen is a terminal that can be redrawn.
type Screen struct {
	// Size returns its present columns and rows.
	Size  func() (width, height int)
	Color bool
}

// Detect returns the screen behind f, or nil if there is none.
func Detect(f *os.File) *Screen {
	fd := int(f.Fd())
	if !term.IsTerminal(fd) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return &Screen{Color: os.Getenv("NO_COLOR") == "", Size: func() (int, int) {
		if width, height, err := term.GetSize(fd); err == nil && width > 0 && height > 0 {
			return width, height
		}
		return 80, 24
	}}
}

// canvas replaces what it drew last. It leaves the cursor visible, so that even a killed process leaves a usable terminal.
type canvas struct {
	out   io.Writer
	drawn []string
}

func (c *canvas) draw(lines []string, width int) {
	if slices.Equal(lines, c.drawn) {
		return
	}
	// Lines that fitted when they were drawn wrap once the terminal is made narrower.
	rows := 0
	for _, line := range c.drawn {
		rows += max(1, (lipgloss.Width(line)+width-1)/width)
	}
	var out strings.Builder
	out.WriteString("\r")
	if rows > 0 {
		out.WriteString(ansi.CursorUp(rows))
	}
	for _, line := range lines {
		out.WriteString(line + ansi.EraseLineRight + "\n")
	}
	fmt.Fprint(c.out, out.String()+ansi.EraseScreenBelow)
	c.drawn = lines
}
