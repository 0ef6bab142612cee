"""Reading journals of formats 1 to 3, which releases up to 0.3.0 wrote.

None of this code runs for a journal that was created in format 4. It must keep computing exactly the digests that
those releases stored, or their items would look new and be sent again.
"""
