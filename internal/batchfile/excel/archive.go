package excel

import (
	"archive/zip"
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/richardlehane/mscfb"
)

// These bound what a small file can unzip to. archive/zip fails if a part is longer than it claims to be.
const (
	maxUnzipped    = 2 << 30
	maxLoaded      = 16 << 20 // the parts that are read whole, together
	maxSharedCount = 5_000_000
	maxTabs        = 500
)

const (
	zipSignature      = "PK\x03\x04"
	compoundSignature = "\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" // that of Office's older formats, and of encrypted files

	workbookPart      = "xl/workbook.xml"
	relationsPart     = "xl/_rels/workbook.xml.rels"
	sharedStringsPart = "xl/sharedstrings.xml"
)

var errTooLargeUnzipped = fmt.Errorf("the workbook unzips to more than %d GiB; split it", maxUnzipped>>30)

// IsContainer reports whether a file starts as a workbook of any kind does. If not, it can only be text.
func IsContainer(file io.ReaderAt) bool {
	return startsWith(file, zipSignature) || startsWith(file, compoundSignature)
}

func startsWith(file io.ReaderAt, signature string) bool {
	start := make([]byte, len(signature))
	_, _ = file.ReadAt(start, 0) // what cannot be read does not match
	return bytes.Equal(start, []byte(signature))
}

// archive is the parts of a workbook.
type archive struct {
	parts       map[string]*zip.File // by partName
	sharedCount int                  // how many shared strings there are
	// stale says that the workbook asks to be calculated when it is opened, as those do that a program wrote.
	stale bool
}

// partName returns the form in which the names of parts are compared.
func partName(name string) string {
	return strings.ToLower(strings.TrimPrefix(strings.ReplaceAll(name, `\`, "/"), "/"))
}

func openArchive(file io.ReaderAt, size int64) (*archive, error) {
	if startsWith(file, compoundSignature) {
		return nil, explainCompound(file)
	}
	reader, err := zip.NewReader(file, size)
	if err != nil {
		return nil, fmt.Errorf("the workbook is damaged or cut short: %w", err)
	}
	a := &archive{parts: map[string]*zip.File{}}
	for _, part := range reader.File {
		a.parts[partName(part.Name)] = part
	}
	const advice = "; save it as .xlsx or CSV"
	switch {
	case a.parts[workbookPart] != nil:
		return a, nil
	case a.parts["xl/workbook.bin"] != nil:
		return nil, errors.New("this is a binary workbook (.xlsb)" + advice)
	case a.parts["mimetype"] != nil && a.parts["content.xml"] != nil:
		return nil, errors.New("this is an OpenDocument file (.ods)" + advice)
	case a.parts["index/document.iwa"] != nil || a.parts["index.zip"] != nil:
		return nil, errors.New("this is a Numbers file (.numbers); export it to Excel or CSV")
	}
	return nil, errors.New("this is a ZIP archive, and not an Excel workbook")
}

// explainCompound tells an encrypted workbook from one of the old format, which come in the same kind of file.
func explainCompound(file io.ReaderAt) error {
	isEncrypted := func(stream *mscfb.File) bool { return stream.Name == "EncryptedPackage" }
	if compound, err := mscfb.New(file); err == nil && slices.ContainsFunc(compound.File, isEncrypted) {
		return errors.New("the workbook is protected with a password; save a copy without one")
	}
	return errors.New("this is in the format of Excel 97-2003 (.xls); save it as .xlsx or CSV")
}

func (a *archive) open(name string) (io.ReadCloser, error) {
	part := a.parts[name]
	if part == nil {
		return nil, damaged(fmt.Errorf("it has no part %q", name))
	}
	return part.Open()
}

func (a *archive) decode(name string, value any) error {
	part, err := a.open(name)
	if err != nil {
		return err
	}
	defer part.Close()
	if err := xml.NewDecoder(io.LimitReader(part, maxLoaded)).Decode(value); err != nil {
		return damaged(err)
	}
	return nil
}

// tabs lists the worksheets, without the tabs that hold only a chart. excelize does not tell which part a sheet is in.
func (a *archive) tabs() (tabs []Tab, err error) {
	var workbook struct {
		Sheets []struct {
			Name     string `xml:"name,attr"`
			State    string `xml:"state,attr"`
			Relation string `xml:"id,attr"`
		} `xml:"sheets>sheet"`
		Calculation struct {
			OnLoad bool `xml:"fullCalcOnLoad,attr"`
		} `xml:"calcPr"`
	}
	var relations struct {
		All []struct {
			ID     string `xml:"Id,attr"`
			Type   string `xml:"Type,attr"`
			Target string `xml:"Target,attr"`
		} `xml:"Relationship"`
	}
	if err := cmp.Or(a.decode(workbookPart, &workbook), a.decode(relationsPart, &relations)); err != nil {
		return nil, err
	}
	if len(workbook.Sheets) > maxTabs {
		return nil, fmt.Errorf("the workbook has more than %d sheets; copy the rows to a new one", maxTabs)
	}
	a.stale = workbook.Calculation.OnLoad
	parts := map[string]string{}
	for _, relation := range relations.All {
		target := strings.ReplaceAll(relation.Target, `\`, "/")
		if !path.IsAbs(target) {
			target = path.Join("xl", target)
		}
		if strings.HasSuffix(relation.Type, "/worksheet") {
			parts[relation.ID] = partName(target)
		}
	}
	for _, sheet := range workbook.Sheets {
		if part := parts[sheet.Relation]; part != "" {
			tabs = append(tabs, Tab{Name: sheet.Name, Hidden: cmp.Or(sheet.State, "visible") != "visible", part: part})
		}
	}
	return tabs, nil
}

// saveCells writes a copy of the workbook with only the parts that cells need. excelize would load every other part
// into memory, pictures too.
func (a *archive) saveCells(to string, tabs []Tab) (err error) {
	kept := []string{
		"[content_types].xml", "_rels/.rels", workbookPart, relationsPart, "xl/styles.xml", sharedStringsPart,
	}
	for _, tab := range tabs {
		kept = append(kept, tab.part)
	}
	slices.Sort(kept)
	kept = slices.DeleteFunc(slices.Compact(kept), func(name string) bool { return a.parts[name] == nil })
	if err := a.checkSizes(kept); err != nil {
		return err
	}
	file, err := os.Create(to)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, file.Close()) }()
	copied := zip.NewWriter(file)
	for _, name := range kept {
		if err := copied.Copy(a.parts[name]); err != nil {
			return err
		}
	}
	return copied.Close()
}

func (a *archive) checkSizes(names []string) error {
	var unzipped, loaded uint64
	for _, name := range names {
		size := min(a.parts[name].UncompressedSize64, maxUnzipped+1) // so that the sums cannot overflow
		unzipped += size
		if name != sharedStringsPart && !strings.HasPrefix(name, "xl/worksheets/sheet") { // as excelize decides
			loaded += size
		}
	}
	switch {
	case unzipped > maxUnzipped:
		return errTooLargeUnzipped
	case loaded > maxLoaded:
		return fmt.Errorf("the workbook's styles and other parts unzip to more than %d MiB; save it as CSV",
			maxLoaded>>20)
	}
	return nil
}
