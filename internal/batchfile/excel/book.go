// Package excel reads the cells of an Excel workbook as they are shown, in little memory whatever its size.
//
// excelize opens the workbook, streams its values, and formats its dates. But its stream does not tell a cell's type,
// formula or merging, and it takes damage for a sheet's end. So each sheet's XML is also followed here, in step
// with it.
package excel

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/xuri/excelize/v2"
)

// maxPartInMemory is the size above which excelize keeps a sheet, or the shared strings, in a temporary file.
const maxPartInMemory = 256 << 10

// Book is an open workbook.
type Book struct {
	Tabs []Tab // its worksheets, in order

	archive *archive
	folder  string // private, for temporary files
	file    *excelize.File
	formats *formatter
}

// Tab is a worksheet's entry in a workbook.
type Tab struct {
	Name   string
	Hidden bool

	part  string // its name in the archive
	alias string // its name for excelize
}

// Open opens a workbook, which must be closed. Its errors say what else a file is, if they can.
func Open(ctx context.Context, file io.ReaderAt, size int64) (*Book, error) {
	parts, err := openArchive(file, size)
	if err != nil {
		return nil, err
	}
	b := &Book{archive: parts}
	b.folder, err = os.MkdirTemp("", "runnel-workbook-")
	if err != nil {
		return nil, err
	}
	if err := b.load(ctx); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Book) load(ctx context.Context) (err error) {
	b.Tabs, err = b.archive.tabs()
	if err != nil {
		return err
	}
	if err := b.archive.checkSharedStrings(ctx); err != nil {
		return err
	}
	path := filepath.Join(b.folder, "cells.xlsx")
	if err := b.archive.saveCells(path, b.Tabs); err != nil {
		return err
	}
	b.file, err = excelize.OpenFile(path, excelize.Options{
		RawCellValue:      true,
		UnzipSizeLimit:    maxUnzipped,
		UnzipXMLSizeLimit: maxPartInMemory,
		TmpDir:            b.folder,
	})
	if err != nil {
		return damaged(err)
	}
	b.formats, err = newFormatter(b.file)
	if err != nil {
		return err
	}
	return b.giveAliases()
}

// giveAliases renames the sheets for excelize, which cannot read one whose name Excel would not allow. Other programs
// save such names, most often ones of over 31 characters.
func (b *Book) giveAliases() error {
	b.file.WorkBook.DefinedNames = nil // each renaming would go through them all
	for i, tab := range b.Tabs {
		b.Tabs[i].alias = rand.Text()
		if err := b.file.SetSheetName(tab.Name, b.Tabs[i].alias); err != nil {
			return damaged(err)
		}
	}
	return nil
}

// Close removes the book's temporary files. A sheet that was read from it stays usable.
func (b *Book) Close() {
	// Nothing was written that is still wanted, so these errors change nothing.
	if b.file != nil {
		_ = b.file.Close()
	}
	_ = os.RemoveAll(b.folder)
}

// Top returns at most count rows from the top of a sheet. It leaves out blank rows, and knows nothing of merged cells.
func (b *Book) Top(ctx context.Context, name string, count int) (top []Row, err error) {
	errFull := errors.New("there are rows enough")
	_, err = b.scan(ctx, name, func(r Row) error {
		top = append(top, r)
		if len(top) == count {
			return errFull
		}
		return nil
	})
	if errors.Is(err, errFull) {
		err = nil
	}
	return top, err
}

func damaged(cause error) error { return fmt.Errorf("the workbook is damaged: %w", cause) }
