package ledger

// SheetID names a sheet: the part of one tenant's usage on one day that one partition of Redis has counted.
// Sheets are what moves to history. If usage comes late for a day whose sheet has moved, a new sheet begins.
type SheetID struct {
	Tenant, Day string
	// Source tells the sheet from the tenant's others of the same day.
	Source string
}

// Sheet is a copy of a sheet. Its rows all have the sheet's tenant and day.
type Sheet struct {
	SheetID
	Rows []Row
}
